"""Says from a model's replicas whether it is ready, reconciling or stalled."""

from npuserve.api.steering import RollbackHold
from npuserve.plan.conditions import Cause, ConditionType, Proposal, Rank
from npuserve.plan.context import Context
from npuserve.plan.diagnosis import awaits_node, failing_pod_problem, placement_problem
from npuserve.plan.revisions.going_back import describe_hold
from npuserve.plan.rollout import canary_text
from npuserve.plan.rollout.groups import serves_on_preferred, total_ready
from npuserve.plan.rollout.replicas import nodes_in_the_way
from npuserve.plan.rollout.state import Blocked, Phase, RolloutState, Step
from npuserve.plan.scaling.autoscale import SUSPENDED, Scaling
from npuserve.render.revision import Revision
from npuserve_runtime.contract.failure import Reason

_ALLOCATION_SECONDS = 3


def readiness(
    step: Step, desired: Revision, hold: RollbackHold | None, scaling: Scaling, context: Context
) -> Proposal:
    rollout, phase, replicas = step.rollout, step.rollout.phase, step.rollout.replicas
    ready = min(replicas, total_ready(rollout.target))
    if context.model.spec.suspend:
        return _suspended(rollout)
    if phase in (Phase.ROLLING_BACK, Phase.ROLLED_BACK):
        return _stalled(_rolled_back(desired.name, rollout, context))
    if replicas == 0 and not any(group.replicas for group in rollout.old):
        return Proposal(ConditionType.READY, scaling.cause_at_zero)
    if phase is Phase.COMPLETE and ready == replicas:
        return _serving(rollout, hold, context)
    if problem := rollout.prefetch.fetch_problem or _failing_pod(rollout, context):
        return _stalled(problem)
    shortage = _no_spare_card(step, context) or _placement_problem(step, context)
    wait = _expected_wait(shortage, step, context)
    if shortage and not wait:
        return _stalled(shortage)

    progress = f"{ready} of {replicas} replicas of revision {rollout.revision.name} are ready."
    if hosting := rollout.revision.preferred.hosting:
        doing = "is handing over to" if ready else "loads and checks"
        progress = f"The pool {hosting.pool} {doing} revision {rollout.revision.name}."
    if phase is Phase.CANARY and rollout.canary.status:
        cause = canary_text.describe(rollout.canary.status, progress)
        return _reconciling(cause.reason, cause.message)
    if wait:
        progress = f"{wait.message} {progress}"
    if phase is Phase.COMPLETE and (growth := scaling.cause_of_growth(ready, progress)):
        return Proposal(ConditionType.READY, growth)
    if wait:
        return _reconciling(wait.reason, progress)
    is_replacing = phase not in (Phase.STARTING, Phase.COMPLETE)
    return _reconciling(Reason.ROLLING_OUT if is_replacing else Reason.STARTING, progress)


def _stalled(problem: Cause) -> Proposal:
    return Proposal(ConditionType.STALLED, problem, rank=Rank.REPLICAS)


def _reconciling(reason: Reason, message: str) -> Proposal:
    return Proposal(ConditionType.RECONCILING, Cause(reason, message), rank=Rank.REPLICAS)


def _suspended(rollout: RolloutState) -> Proposal:
    """Ready only once the cards are free, so that a script can wait for them."""
    if any(group.pods_on_nodes or group.leaving for group in rollout.groups):
        return _reconciling(Reason.SUSPENDED, "Its replicas are stopping.")
    return Proposal(ConditionType.READY, SUSPENDED)


def _serving(rollout: RolloutState, hold: RollbackHold | None, context: Context) -> Proposal:
    replicas, preferred = rollout.replicas, rollout.target[0]
    message = f"{replicas} of {replicas} replicas serve revision {rollout.revision.name}."
    if hosting := preferred.workload.hosting:
        message = f"The pool {hosting.pool} serves revision {rollout.revision.name}."
    if preferred.ready >= replicas and hold:
        # Not Stalled: Flux or Helm would answer that with a remediation of their own.
        message += f" {describe_hold(hold, context)}"
        return Proposal(ConditionType.READY, Cause(Reason.ROLLED_BACK_BY_HAND, message))
    if preferred.ready >= replicas:
        return Proposal(ConditionType.READY, Cause(Reason.SERVING, message))
    # A fallback may hide that the preferred variant has a card and fails on it.
    if problem := failing_pod_problem(preferred, context):
        return _stalled(problem)
    message += (
        f" {replicas - preferred.ready} of them run on a fallback until"
        f" {preferred.workload.accelerator.type} has room."
    )
    return Proposal(ConditionType.READY, Cause(Reason.SERVING_ON_FALLBACK, message))


def _rolled_back(name: str, rollout: RolloutState, context: Context) -> Cause:
    rejection = next(each for each in rollout.rejected if each.revision == name)
    parts = [
        f"Revision {name} was rolled back to {rollout.revision.name}. {rejection.message}",
        f"Correct the model, or run {context.command('restart')} to try it again, also after a"
        " change to rollout.deadline or rollout.canary.",
    ]
    if rollout.is_going_back:
        parts[1] = (
            "So the rollback by hand has failed. Correct the model, or run"
            f" {context.command('history')} to choose another revision."
        )
    if problem := _failing_pod(rollout, context):
        parts.append(f"The rollback could not restore the replaced replicas: {problem.message}")
    if left := total_ready(rollout.old):
        parts.append(f"{left} of its replicas serve until there is room to replace them.")
    if rejection.log:
        parts.append(f"The canary's last lines:\n{rejection.log}")
    return Cause(Reason(rejection.reason), " ".join(parts))


def _failing_pod(rollout: RolloutState, context: Context) -> Cause | None:
    problems = (failing_pod_problem(group, context) for group in rollout.target)
    return next(filter(None, problems), None)


def _expected_wait(shortage: Cause | None, step: Step, context: Context) -> Cause | None:
    """A wait that should end by itself. Flux and Argo CD would take Stalled for a failure."""
    target, policy = step.rollout.target, context.model.spec.autoscaling
    if any(group.nominated for group in target):
        message = "The scheduler is evicting pods of lower priority to make room."
        return Cause(Reason.WAITING_FOR_CARDS, message)
    if step.has_turn and (shortage or not step.rollout.old):
        return Cause(Reason.WAITING_FOR_CARDS, "A card is being freed for it.")
    if shortage is None:
        message = "Another model has first call on the cards for a moment."
        return Cause(Reason.WAITING_FOR_CARDS, message) if step.is_held_back else None
    if policy and policy.min_replicas == 0 and target[0].lacks_room and not step.rollout.old:
        is_first_turn = step.rollout.last_good is None
        has_timed_out = target[0].waited(context.model.spec.wake_seconds, context)
        if is_first_turn or (policy.yield_after and not has_timed_out):
            return Cause(Reason.WAITING_FOR_CARDS, f"It waits for its turn. {shortage.message}")
    if any(awaits_node(group, context) for group in target):
        message = f"A node autoscaler may yet add a node. {shortage.message}"
        return Cause(Reason.WAITING_FOR_NODE, message)
    return None


def _no_spare_card(step: Step, context: Context) -> Cause | None:
    rollout, last = step.rollout, step.rollout.target[-1]
    if step.blocked is not Blocked.LAST_REPLICA or not last.waiting:
        return None
    # `allocate` may be about to find it one.
    if not (last.is_over_quota or last.waited(_ALLOCATION_SECONDS, context)):
        return None
    if last.is_gated:
        return placement_problem(last, context)
    accelerator = rollout.revision.preferred.accelerator.type
    fallbacks = " add spec.fallbacks to serve from other hardware meanwhile,"
    return Cause(
        Reason.NO_SPARE_CARD,
        f"The update needs a free {accelerator}, and the only replica that serves holds the one it"
        f" could have. Free a card,{'' if last.workload.is_of_pool else fallbacks} or"
        " set spec.rollout.allowDowntime to stop the old replica first.",
    )


def _placement_problem(step: Step, context: Context) -> Cause | None:
    rollout, preferred = step.rollout, step.rollout.target[0]
    if _is_making_room(step) or _may_yet_fall_back(step, context):
        return None
    problem = placement_problem(preferred, context)
    nodes = nodes_in_the_way(rollout.old, preferred, context)
    if not (problem and preferred.lacks_room and nodes):
        return problem
    return Cause(
        problem.reason,
        f"No old replica makes room, since one runs on {nodes[0]}, which is cordoned or cannot"
        f" run the new revision. {problem.message}",
    )


def _is_making_room(step: Step) -> bool:
    """A pod that waits for a card is no problem while an old replica is about to free one."""
    rollout = step.rollout
    if step.handover or step.swaps or any(group.leaving for group in rollout.old):
        return True
    if total_ready(rollout.old) == 0:
        return False
    will_swap = rollout.target[0].lacks_room and not (step.blocked or step.is_short)
    return will_swap or any(group.starting for group in rollout.target)


def _may_yet_fall_back(step: Step, context: Context) -> bool:
    """Full hardware is no problem while there is a fallback still to try."""
    rollout = step.rollout
    if len(rollout.target) == 1 or (serves_on_preferred(rollout.old) and not step.blocked):
        return False
    return placement_problem(rollout.target[-1], context) is None
