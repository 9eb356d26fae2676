"""Brings a model back from zero replicas on its last good revision, so that a canary stays one.

Otherwise an update that was pending would get every replica and every request, unjudged.
"""

from dataclasses import replace

from npuserve.plan.context import Context
from npuserve.plan.diagnosis import failing_pod_problem, placement_problem
from npuserve.plan.rollout.groups import Group, group_of, total_ready
from npuserve.plan.rollout.state import RolloutState


def with_last_good_first(rollout: RolloutState, context: Context) -> RolloutState:
    spec, last_good = context.model.spec, rollout.last_good
    canary = spec.rollout.canary
    if not (canary and last_good):
        return rollout
    if rollout.replicas == 0:
        # A canary that release 0.1.0 could declare keeps the behaviour that it had there.
        is_first = bool(spec.suspend or canary.traffic_percent) or canary.promotion == "Manual"
        return replace(rollout, is_last_good_first=is_first)
    if not context.model.status.rollout.last_good_first:
        return rollout

    known = {group.workload.name: group for group in rollout.groups}
    groups = [known.get(each.name) or group_of(each, context) for each in last_good.workloads]
    if total_ready(groups) or _cannot_start(groups, context):
        return rollout
    if rollout.revision.name == last_good.name:
        # An edit that came with the resumption may still be being resolved.
        return replace(rollout, is_last_good_first=True)
    if not rollout.phase.is_unverified or rollout.changes_only_fallbacks:
        return rollout
    old = groups + [group for group in rollout.old if group not in groups]
    return replace(rollout, is_last_good_first=True, old=old, to_start_first=groups)


def _cannot_start(groups: list[Group], context: Context) -> bool:
    deadline = context.model.spec.deadline_seconds
    pods = [pod for group in groups for pod in group.starting_pods]
    return (
        placement_problem(groups[-1], context) is not None
        or any(failing_pod_problem(group, context) for group in groups)
        or any(context.due_or_requeue(deadline, since=pod.created_at) for pod in pods)
    )
