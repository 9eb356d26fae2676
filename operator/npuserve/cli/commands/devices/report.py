"""Each node's cards by class, product and driver, as data and as a table."""

from collections import Counter
from collections.abc import Sequence

from rich.text import Text

from npuserve.accelerators import Classes, with_shipped
from npuserve.api.accelerator_class import AcceleratorClassSpec
from npuserve.api.base import Json
from npuserve.api.pool import pool_named
from npuserve.cli.cluster.inventory import (
    NO_CLASSES,
    Allocation,
    Inventory,
    NodeCapacity,
    holder_name,
    read_classes,
    read_inventory,
)
from npuserve.cli.cluster.models import members_among
from npuserve.cli.output import OutputModel
from npuserve.cli.terminal import Parts, listed, table, text
from npuserve.kube_client.connection import Connection
from npuserve.kube_objects import kinds
from npuserve.plan.observed import Node
from npuserve_runtime.contract.failure import CommandError

_HEADERS = ["NODE", "CLASS", "PRODUCT", "DRIVER", "TOTAL", "FREE", "HELD BY"]
_NAMED_MEMBERS = 8


class Holder(OutputModel):
    namespace: str
    pod: str
    # A pool is pool/NAME.
    model: str | None
    cards: int
    # Those of the pool that the caller may see.
    members: list[str] = []


class NodeDevices(OutputModel):
    node: str
    node_state: str
    resource: str
    # Empty if the resource matches no class.
    classes: list[str]
    product: str | None
    driver: str | None
    total: int
    unhealthy: int
    # None if the caller cannot see every pod.
    free: int | None
    holders: list[Holder]


class DevicesReport(OutputModel):
    devices: list[NodeDevices]
    unmatched_resources: list[str]
    notes: list[str]


def read_devices(connection: Connection) -> DevicesReport:
    own = read_classes(connection)
    classes = with_shipped(own or {})
    inventory = read_inventory(connection, classes)
    if inventory is None:
        raise CommandError(
            "you may not list nodes, which is where cards are recorded. Ask for the right to list"
            " nodes and pods, or see your own models' cards with `npuserve status`."
        )
    allocations = (each for found in inventory.capacities.values() for each in found.allocations)
    with_pools = {each.namespace for each in allocations if pool_named(each.model or "")}
    models = [
        model
        for namespace in sorted(with_pools)
        for model in connection.items_if_allowed(kinds.MODEL, namespace) or []
    ]
    return devices_report(inventory, classes, [NO_CLASSES] if own is None else [], models)


def devices_report(
    inventory: Inventory, classes: Classes, notes: list[str], models: Sequence[Json] = ()
) -> DevicesReport:
    capacities = sorted(inventory.capacities.items())
    devices = [_devices(capacity, inventory, classes, models) for _, capacity in capacities]
    return DevicesReport(
        devices=devices,
        unmatched_resources=sorted({each.resource for each in devices if not each.classes}),
        notes=notes + inventory.notes,
    )


def _devices(
    capacity: NodeCapacity, inventory: Inventory, classes: Classes, models: Sequence[Json]
) -> NodeDevices:
    node = inventory.nodes[capacity.node]
    matching = {
        name: spec
        for name, spec in sorted(classes.items())
        if spec.pool == capacity.pool and spec.node_selector.items() <= node.labels.items()
    }
    products = (node.labels.get(spec.product_label or "") for spec in matching.values())
    drivers = (_driver(spec, node) for spec in matching.values())
    state = "Cordoned" if node.is_cordoned else "Ready"
    return NodeDevices(
        node=node.name,
        node_state=state if node.is_ready else "NotReady",
        resource=capacity.pool,
        classes=list(matching),
        product=next(filter(None, products), None),
        driver=next(filter(None, drivers), None),
        total=capacity.total,
        unhealthy=capacity.total - capacity.healthy,
        free=capacity.free if inventory.sees_every_pod else None,
        holders=[_holder(each, models) for each in capacity.allocations],
    )


def _holder(allocation: Allocation, models: Sequence[Json]) -> Holder:
    members = members_among(models, allocation.namespace, allocation.model or "")
    names = sorted(each["metadata"]["name"] for each in members)
    return Holder.model_validate(allocation).model_copy(update={"members": names})


def _driver(spec: AcceleratorClassSpec, node: Node) -> str:
    return ".".join(node.labels[key] for key in spec.driver_version_labels if key in node.labels)


def details(report: DevicesReport) -> Parts:
    if not report.devices:
        return [text("No node advertises a card. Check that the vendor's device plugin runs.")]
    parts: Parts = [table(_HEADERS, map(_row, report.devices))]
    holders = (each for devices in report.devices for each in devices.holders if each.members)
    if pools := sorted(set(map(_pool_line, holders))):
        parts += map(text, ["", *pools])
    if unmatched := report.unmatched_resources:
        advice = (
            f"No class matches {listed(unmatched)}. Create an AcceleratorClass, or give the"
            " resource's name as accelerator.type."
        )
        parts += [Text(), text(advice, "yellow")]
    return parts


def _pool_line(pool: Holder) -> str:
    named, more = pool.members[:_NAMED_MEMBERS], len(pool.members) - _NAMED_MEMBERS
    members = listed([*named, f"{more} more"] if more > 0 else named)
    return f"{holder_name(pool.namespace, pool.pod, pool.model)} serves {members}."


def _row(devices: NodeDevices) -> list[object]:
    is_usable = devices.node_state == "Ready"
    held: Counter[str] = Counter()
    for each in devices.holders:
        held[holder_name(each.namespace, each.pod, each.model)] += each.cards
    return [
        devices.node if is_usable else text(f"{devices.node} ({devices.node_state})", "red"),
        ", ".join(devices.classes) or text(f"{devices.resource} (no class)", "yellow"),
        devices.product or "-",
        devices.driver or "-",
        text(f"{devices.total} ({devices.unhealthy} unhealthy)", "red")
        if devices.unhealthy
        else devices.total,
        "?" if devices.free is None else text(devices.free, "green" if devices.free else ""),
        ", ".join(f"{name} ({cards})" for name, cards in sorted(held.items())) or "-",
    ]
