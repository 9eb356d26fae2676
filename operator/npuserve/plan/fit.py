"""Whether a node could run a workload, were it empty. Free room is the scheduler's to judge."""

from collections import defaultdict
from collections.abc import Mapping

from npuserve.api.base import Json
from npuserve.plan.observed import Node
from npuserve.render.revision import Workload

_LISTED_KINDS_OF_NODE = 6


def nodes_with_pool(pool: str, nodes: Mapping[str, Node]) -> list[Node]:
    return [node for node in nodes.values() if node.allocatable.get(pool, 0) > 0]


def _extended_resource(workload: Workload) -> str | None:
    return None if workload.device_claim else workload.pool


def fits(workload: Workload, node: Node) -> bool:
    spec, resource = workload.template["spec"], _extended_resource(workload)
    return (
        node.is_ready
        and (resource is None or node.allocatable.get(resource, 0) >= workload.cards)
        and spec.get("nodeSelector", {}).items() <= node.labels.items()
        and _has_driver(spec, node)
        and not _untolerated(spec, node)
    )


def _has_driver(spec: Json, node: Node) -> bool:
    if "affinity" not in spec:
        return True
    required = spec["affinity"]["nodeAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"]

    def exceeds(expression: Json) -> bool:
        value = node.labels.get(expression["key"], "")
        return value.isdecimal() and int(value) > int(expression["values"][0])

    return any(
        all(map(exceeds, term["matchExpressions"])) for term in required["nodeSelectorTerms"]
    )


def _untolerated(spec: Json, node: Node) -> list[str]:
    return [
        taint["key"]
        for taint in node.taints
        if taint["effect"] != "PreferNoSchedule"
        and not any(_tolerates(toleration, taint) for toleration in spec.get("tolerations", []))
    ]


def _tolerates(toleration: Json, taint: Json) -> bool:
    same_value = toleration.get("value", "") == taint.get("value", "")
    return (
        toleration.get("key", taint["key"]) == taint["key"]
        and toleration.get("effect", taint["effect"]) == taint["effect"]
        and (toleration.get("operator") == "Exists" or same_value)
    )


def describe_need(workload: Workload) -> str:
    accelerator, resource = workload.accelerator, _extended_resource(workload)
    parts = [f"{workload.cards} {accelerator.type}" if workload.cards else "a CPU node"]
    if resource and resource != accelerator.type:
        parts[0] += f" ({resource})"
    if accelerator.product:
        parts.append(f"product {accelerator.product}")
    if accelerator.min_driver_version:
        parts.append(f"driver {accelerator.min_driver_version} or newer")
    selector = workload.template["spec"].get("nodeSelector", {})
    parts += [
        f"label {k}={v}"
        for k, v in selector.items()
        if k != workload.product_label or not accelerator.product
    ]
    return ", ".join(parts)


def describe_offers(workload: Workload, nodes: Mapping[str, Node]) -> str:
    resource = _extended_resource(workload)
    candidates = nodes_with_pool(resource, nodes) if resource else list(nodes.values())
    if not candidates:
        return f"No node advertises {resource}: check that its device plugin runs."
    names_by_offer = defaultdict(list)
    for node in sorted(candidates, key=lambda node: node.name):
        names_by_offer[_offer(workload, node)].append(node.name)
    commonest = sorted(names_by_offer.items(), key=lambda item: -len(item[1]))
    lines = [
        f"{first} and {len(others)} more have {offer}" if others else f"{first} has {offer}"
        for offer, (first, *others) in commonest[:_LISTED_KINDS_OF_NODE]
    ]
    return f"Of the nodes, {'; '.join(lines)}."


def _offer(workload: Workload, node: Node) -> str:
    spec, resource = workload.template["spec"], _extended_resource(workload)
    parts = [f"{node.allocatable[resource]} devices"] if resource else []
    if workload.product_label:
        parts.append(f"product {node.labels.get(workload.product_label, 'unknown')}")
    if workload.driver_version_labels:
        numbers = (node.labels.get(label, "?") for label in workload.driver_version_labels)
        parts.append(f"driver {'.'.join(numbers)}")
    parts += [
        f"no label {key}={value}"
        for key, value in spec.get("nodeSelector", {}).items()
        if key != workload.product_label and node.labels.get(key) != value
    ]
    parts += [f"the taint {key}" for key in _untolerated(spec, node)]
    return ", ".join(parts) or "no devices"
