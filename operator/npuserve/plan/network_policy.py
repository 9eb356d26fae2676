"""Reads NetworkPolicies: which pods they select, and whom they admit."""

from collections.abc import Iterable, Mapping

from npuserve.api.base import Json
from npuserve.api.model import InferenceModel
from npuserve.plan.selectors import selects
from npuserve.render import names
from npuserve.render.child import child_labels
from npuserve.render.router import Callers


def declared_labels(model: InferenceModel) -> dict[str, str]:
    """Those that its pods will have, whatever their revision."""
    return model.spec.pod.labels | child_labels(model) | {names.ROLE: "server"}


def isolating(policies: Iterable[Json], labels: Mapping[str, str], direction: str) -> list[Json]:
    """Those that limit such a pod's traffic. The direction is Ingress or Egress."""
    return [
        spec
        for spec in policies
        if direction in spec.get("policyTypes", ["Ingress"])
        and selects(spec.get("podSelector", {}), labels)
    ]


def admitted(policies: Iterable[Json], ports: range, name: str | None = None) -> Callers:
    """Whom these policies admit to any of the TCP ports, or to the port of that name."""
    peers: list[Json] = []
    for rule in (rule for spec in policies for rule in spec.get("ingress", [])):
        if not rule.get("ports") or any(_covers(each, ports, name) for each in rule["ports"]):
            if not rule.get("from"):
                return None
            peers += [peer for peer in rule["from"] if peer not in peers]
    return peers


def _covers(entry: Json, ports: range, name: str | None) -> bool:
    if entry.get("protocol", "TCP") != "TCP":
        return False
    first = entry.get("port")
    if isinstance(first, int):
        return bool(first < ports.stop and entry.get("endPort", first) >= ports.start)
    return first is None or first == name


def common_callers(first: Callers, second: Callers) -> Callers:
    """Peers are compared as they are written, which errs on the side of refusing."""
    if first is None or second is None:
        return second if first is None else first
    return [peer for peer in first if peer in second]


def are_within(some: Callers, others: Callers) -> bool:
    return common_callers(some, others) == some
