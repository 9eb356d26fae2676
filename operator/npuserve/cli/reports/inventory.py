"""The cluster's cards and who holds them, as far as the caller may see."""

import contextlib
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

from pydantic import ValidationError

from npuserve.accelerators import Classes
from npuserve.api.accelerator_class import AcceleratorClassSpec
from npuserve.api.base import Json
from npuserve.cli.reports import dra
from npuserve.cli.reports.allocations import Holding, extended_resources, holdings_of
from npuserve.kube_client.connection import Connection
from npuserve.kube_objects import kinds
from npuserve.kube_objects.views import node_view
from npuserve.plan.observed import Node

NO_NODES = "you may not list nodes, so free cards are not known."
NO_PODS = "you may not list pods in all namespaces, so free cards are not known."
NO_CLASSES = "you may not list AcceleratorClasses, so only the shipped classes are known."
_RUNNING = "status.phase!=Succeeded,status.phase!=Failed"


@dataclass(frozen=True)
class Stock:
    """One node's cards of one kind."""

    node: str
    pool: str
    total: int
    healthy: int
    holdings: Sequence[Holding] = ()

    @property
    def free(self) -> int:
        return max(0, self.healthy - sum(each.cards for each in self.holdings))


@dataclass(frozen=True)
class Inventory:
    nodes: dict[str, Node]
    stocks: list[Stock]
    cordoned: frozenset[str] = frozenset()
    # False if only some namespaces' pods could be read, so that `free` may be too high.
    sees_every_pod: bool = True
    notes: list[str] = field(default_factory=list)

    def stock(self, node: str, pool: str) -> Stock:
        return self._by_place.get((node, pool)) or Stock(node, pool, 0, 0)

    @cached_property
    def _by_place(self) -> dict[tuple[str, str], Stock]:
        return {(stock.node, stock.pool): stock for stock in self.stocks}


def read_classes(connection: Connection) -> Classes | None:
    """The cluster's own. None if the caller may not list them."""
    bodies = connection.items_if_allowed(kinds.CLASS, None)
    classes = {}
    for body in bodies or []:
        with contextlib.suppress(ValidationError):
            classes[body["metadata"]["name"]] = AcceleratorClassSpec.from_json(body["spec"])
    return None if bodies is None else classes


def read_inventory(connection: Connection, classes: Classes) -> Inventory | None:
    """None if the caller may not list nodes. `classes` includes the shipped ones."""
    nodes = connection.items_if_allowed(kinds.NODE, None)
    if nodes is None:
        return None
    every_pod = connection.items_if_allowed(kinds.POD, None, fieldSelector=_RUNNING)
    pods = every_pod
    if pods is None:
        pods = connection.items_if_allowed(kinds.POD, connection.namespace) or []
    notes = [NO_PODS] if every_pod is None else []

    slices = connection.items_if_allowed(dra.SLICE, None)
    claims = connection.items_if_allowed(dra.CLAIM, None) if slices else []
    ours = {spec.device_class_name for spec in classes.values()}
    device_classes = connection.items_if_allowed(dra.DEVICE_CLASS, None) if slices else []
    if slices is None or claims is None or device_classes is None:
        notes.append("you may not list DRA's slices, classes or claims, so its cards are left out.")
        slices = claims = device_classes = []
    device_classes = [each for each in device_classes if each["metadata"]["name"] in ours]
    devices = dra.dra_devices(slices, device_classes, claims, pods)
    return inventory_of(nodes, pods, devices, sees_every_pod=every_pod is not None, notes=notes)


def inventory_of(
    nodes: list[Json],
    pods: list[Json],
    devices: dra.DraDevices | None = None,
    *,
    sees_every_pod: bool = True,
    notes: Sequence[str] = (),
) -> Inventory:
    devices = devices or dra.DraDevices({}, [])
    held: dict[tuple[str, str], list[Holding]] = {}
    for each in [*(h for pod in pods for h in holdings_of(pod)), *devices.holdings]:
        held.setdefault((each.node, each.pool), []).append(each)

    stocks = []
    for node in nodes:
        name, status = node["metadata"]["name"], node.get("status", {})
        published = devices.totals.get(name, Counter())
        # A device plugin that is gone leaves a count of zero behind, which `+` drops.
        totals = extended_resources(status.get("capacity", {})) + published
        healthy = extended_resources(status.get("allocatable", {})) + published
        stocks += [
            Stock(name, pool, total, healthy[pool], held.get((name, pool), []))
            for pool, total in sorted(totals.items())
        ]
    return Inventory(
        {node["metadata"]["name"]: node_view(node) for node in nodes},
        stocks,
        frozenset(n["metadata"]["name"] for n in nodes if n.get("spec", {}).get("unschedulable")),
        sees_every_pod,
        list(notes),
    )
