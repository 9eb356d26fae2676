"""Keeps a model serving while nodes are drained: its disruption budget, and a lone replica's move.

Kubernetes starts a successor only after an eviction. So the budget refuses to evict a lone replica,
which the operator then moves, for as long as a successor can be expected.
"""

from dataclasses import replace

from npuserve.plan.context import Context
from npuserve.plan.diagnosis import failing_pod_problem
from npuserve.plan.fit import fits
from npuserve.plan.observed import Pod
from npuserve.plan.rollout.groups import SCHEDULING_GRACE_SECONDS, Group
from npuserve.plan.rollout.state import Step

# How long a drain waits for an evicted replica to find another card.
_RESCHEDULE_SECONDS = 60


def _guards_lone_replica(step: Step, context: Context) -> bool:
    return step.rollout.replicas == 1 and not context.model.spec.rollout.allow_downtime


def _is_cordoned(pod: Pod, context: Context) -> bool:
    node = context.observed.nodes.get(pod.node or "")
    return node is not None and node.is_cordoned


def with_successor(step: Step, context: Context) -> Step:
    """An update needs none, since its new replica is the successor."""
    if not _guards_lone_replica(step, context) or step.rollout.phase.is_update:
        return step
    for group in step.rollout.target:
        cordoned = [pod for pod in group.ready_pods if _is_cordoned(pod, context)]
        if step.counts[group] != 1 or not cordoned:
            continue
        # A pod that tolerates the cordon may well be put beside the one that it should replace.
        if fits(group.workload, context.observed.nodes[cordoned[0].node or ""], group.placement):
            continue
        # Unless it is told otherwise, a ReplicaSet stops the newer pod.
        has_moved = len(group.ready_pods) > len(cordoned) and all(p.is_marked for p in cordoned)
        count = 1 if has_moved else len(cordoned) + 1
        return replace(step, counts=step.counts | {group: count}, moved=cordoned)
    return step


def min_available(step: Step, context: Context) -> int | None:
    """What a drain must leave, if anything. It is never so much that a drain hangs."""
    groups, replicas = step.rollout.groups, step.rollout.replicas
    if replicas > 1:
        return max(0, min(replicas, sum(_expected(group, context) for group in groups)) - 1)
    if not _guards_lone_replica(step, context):
        return None
    ready = [pod for group in groups for pod in group.ready_pods]
    if not ready or not all(_is_cordoned(pod, context) for pod in ready):
        return 1
    return int(any(_is_coming(group, step, context) for group in groups))


def _expected(group: Group, context: Context) -> int:
    deadline = context.model.spec.deadline_seconds
    missing = len(group.lost_pods) + group.waited(_RESCHEDULE_SECONDS, context)
    missing += sum(
        context.due_or_requeue(deadline, since=pod.created_at) for pod in group.starting_pods
    )
    if group.pod_refusal:
        missing += group.replicas - group.placed
    return max(group.ready, group.replicas - missing)


def _is_coming(group: Group, step: Step, context: Context) -> bool:
    if step.wanted[group] <= group.ready or failing_pod_problem(group, context):
        return False
    deadline = context.model.spec.deadline_seconds
    if any(context.due_or_requeue(deadline, since=pod.created_at) for pod in group.unready_pods):
        return False
    has_turn = group.workload.name in context.observed.grant.turns
    return has_turn or not group.waited(SCHEDULING_GRACE_SECONDS, context)
