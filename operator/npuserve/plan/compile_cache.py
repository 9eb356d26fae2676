"""Tells each pod that has a compile cache what it compiles for, which only its node shows."""

from npuserve.plan.context import Context
from npuserve.plan.observed import Node, Pod
from npuserve.plan.rollout.groups import Group
from npuserve.render import names
from npuserve.render.revision import Workload


def compile_targets(groups: list[Group], context: Context) -> list[tuple[Pod, dict[str, str]]]:
    """The annotations that such pods still lack."""
    return [
        (pod, {names.COMPILES_FOR: f"{_hardware(group.workload, node)}, {pod.unnoted_image}"})
        for group in groups
        for pod in group.starting_pods
        if pod.unnoted_image and (node := context.observed.nodes.get(pod.node or ""))
    ]


def _hardware(workload: Workload, node: Node) -> str:
    """Where no label tells, the entry is good for this node alone, or only until it reboots."""
    product = node.labels.get(workload.product_label or "")
    numbers = [node.labels.get(label) for label in workload.driver_version_labels]
    chip = f"the product {product}" if product else f"the node {node.name}"
    if not workload.pool:
        return chip
    if numbers and None not in numbers:
        return f"{chip}, the driver {'.'.join(map(str, numbers))}"
    return f"{chip}, the driver of boot {node.boot_id}"
