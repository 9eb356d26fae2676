"""The state machine of a rollout: its transitions, and what is stored between two reconciles."""

from dataclasses import replace
from datetime import datetime

from npuserve.api.status import MAX_REJECTIONS, MAX_VARIANTS, Rejection, RolloutStatus
from npuserve.plan.conditions import Cause
from npuserve.plan.context import Context
from npuserve.plan.diagnosis import awaits_node, failing_pod_problem, placement_problem
from npuserve.plan.revisions.desired import Desired, History
from npuserve.plan.revisions.jobs import Jobs, Prefetch, prefetch
from npuserve.plan.rollout.canary import canary_size, judge_canary, last_log_lines, start_canary
from npuserve.plan.rollout.groups import Group, group_of, total_ready
from npuserve.plan.rollout.replicas import next_step
from npuserve.plan.rollout.requests import with_verdict_by_hand
from npuserve.plan.rollout.resuming import with_last_good_first
from npuserve.plan.rollout.state import Phase, RolloutState, Step
from npuserve.render.revision import Revision
from npuserve_runtime.contract.failure import Reason


def advance(
    desired: Desired, replicas: int, context: Context, history: History, jobs: Jobs
) -> Step | None:
    """Takes every transition that is due, then plans a step. None until there is a revision."""
    result: RolloutState | Step | None = _resume(desired, replicas, context, history, jobs)
    if isinstance(result, RolloutState):
        result = with_last_good_first(with_verdict_by_hand(result), context)
    while isinstance(result, RolloutState):
        result = transition(result, desired, context, history)
    return result


def transition(
    rollout: RolloutState, desired: Desired, context: Context, history: History
) -> RolloutState | Step:
    """The rollout in its next phase, or its step if it stays. The first case that applies wins."""
    phase = rollout.phase
    match phase:
        case Phase.STARTING if total_ready(rollout.target):
            return replace(rollout, phase=Phase.FINISHING, last_good=rollout.revision)
        case Phase.FINISHING if not rollout.old:
            return replace(rollout, phase=Phase.COMPLETE)
        case Phase.COMPLETE if desired.revision is None:
            return replace(rollout, phase=Phase.RESOLVING)
        case Phase.ROLLING_BACK if not rollout.old:
            return replace(rollout, phase=Phase.ROLLED_BACK)
        case _ if not phase.is_update:
            return next_step(rollout, context)

        case _ if failure := rollout.crash or rollout.canary.failure:
            return _rolling_back(_reject(rollout, failure, context), context, history)
        case Phase.VERIFYING | Phase.CANARY if _is_verified(rollout, context):
            on_fallback = phase is Phase.CANARY and rollout.target[0].ready == 0
            return replace(rollout, phase=Phase.PROGRESSING, is_verified_on_fallback=on_fallback)
        case Phase.PROGRESSING if rollout.is_verified_on_fallback and rollout.target[0].ready:
            # The preferred variant is another binary, and gets a canary of its own.
            return replace(rollout, phase=Phase.VERIFYING, is_verified_on_fallback=False)
        case Phase.CANARY if _is_canary_called_off(rollout, context):
            return replace(rollout, phase=Phase.VERIFYING)

    # The other transitions depend on what the update could do if it stayed in its phase.
    step = next_step(rollout, context)
    match phase:
        case Phase.VERIFYING if _can_start_canary(step, context):
            # The next reconcile is the first to have the pods' metrics.
            context.requeue_after(0.5)
            canary = start_canary(rollout.revision.name, rollout.old, context)
            return replace(rollout, phase=Phase.CANARY, canary=canary)
        case Phase.PROGRESSING if _is_complete(step):
            return _promoted(rollout)
        case _ if failure := _outage_in_vain(step, context) or _missed_deadline(step, context):
            return _rolling_back(_reject(rollout, failure, context), context, history)
    return step


def _resume(
    desired: Desired, replicas: int, context: Context, history: History, jobs: Jobs
) -> RolloutState | None:
    """Reads the phase from `status.rollout`, since release 0.1.0 stored no `status.phase`."""
    status = context.model.status.rollout
    last_good = history.revision(status.last_good)
    # While the spec cannot be resolved, what was under way goes on.
    revision = desired.revision or history.revision(status.target) or last_good
    if revision is None:
        return None
    if status.going_back and revision.name != status.target and not desired.starts_rollback:
        # An edit overtakes a rollback by hand. If it fails, what was left must not come back.
        last_good = history.revision(status.target) or last_good
    target, old = _groups(revision, context, history)
    # What was stored about another target does not count for this one.
    stored = status if status.target == revision.name else RolloutStatus()
    rejected = status.rejected
    if desired.starts_rollback:
        # The revision has served, so it needs no canary.
        stored, rejected = RolloutStatus(verified=True), _leave_behind(revision, context)
    phase = _stored_phase(revision, last_good, stored, rejected)
    if phase is Phase.FINISHING:
        rejected = [each for each in rejected if each.revision != revision.name]
    rollout = RolloutState(phase, revision, last_good, replicas, target, old, rejected, stored)
    is_going_back = desired.hold is not None or desired.starts_rollback
    rollout = replace(
        rollout,
        is_going_back=is_going_back,
        request=desired.request,
        were_unverified=status.unverified,
    )
    if last_good is None or phase is Phase.FINISHING:
        return rollout

    # No replica stops for a rejected revision, so no node needs its bytes.
    to_stop = old if phase.is_update else []
    is_fetched = desired.is_fetched or stored.fetched
    done = prefetch(
        revision,
        last_good,
        to_stop,
        desired.variants,
        is_fetched,
        context,
        jobs,
        is_going_back=is_going_back,
    )
    rollout = replace(rollout, prefetch=done, is_verified_on_fallback=stored.verified_on_fallback)
    if phase is Phase.ROLLING_BACK:
        return _rolling_back(rollout, context, history)
    if stored.canary_started_at and replicas:
        canary = judge_canary(
            revision.name, stored.canary_started_at, rollout.changed, old, rollout.baseline, context
        )
        return replace(rollout, canary=canary)
    return rollout


def _stored_phase(
    revision: Revision, last_good: Revision | None, stored: RolloutStatus, rejected: list[Rejection]
) -> Phase:
    """Complete, Resolving and RolledBack are not stored: `transition` reaches them again."""
    if last_good is None:
        return Phase.STARTING
    if revision.name == last_good.name:
        return Phase.FINISHING
    if any(rejection.revision == revision.name for rejection in rejected):
        return Phase.ROLLING_BACK
    if stored.verified:
        return Phase.PROGRESSING
    return Phase.CANARY if stored.canary_started_at else Phase.VERIFYING


def rollout_status(step: Step, context: Context) -> RolloutStatus:
    """What `_resume` reads in the next reconcile."""
    rollout, phase, stored = step.rollout, step.rollout.phase, step.rollout.stored
    canary_started_at = stored.canary_started_at or context.timestamp
    unverified = (rollout.changed if phase.is_unverified else []) + rollout.former_canaries
    return RolloutStatus(
        last_good=rollout.last_good.name if rollout.last_good else None,
        target=rollout.revision.name,
        peak_ready=max(total_ready(rollout.target), stored.peak_ready) if phase.is_update else 0,
        progress_at=_deadline_start(step, context),
        canary_started_at=canary_started_at if phase is Phase.CANARY else None,
        verified=phase is Phase.PROGRESSING,
        verified_on_fallback=phase is Phase.PROGRESSING and rollout.is_verified_on_fallback,
        # Committing the rollback ends its hold, perhaps before its replicas have moved.
        going_back=phase is Phase.PROGRESSING and (rollout.is_going_back or stored.going_back),
        unverified=[group.workload.name for group in unverified][:MAX_VARIANTS],
        last_good_first=rollout.is_last_good_first,
        fetched=phase.is_update and rollout.prefetch.is_fetched,
        ready_before_swap=step.ready_before_swap,
        handover=step.handover,
        reservation=step.reservation,
        rejected=rollout.rejected,
    )


def _groups(
    revision: Revision, context: Context, history: History
) -> tuple[list[Group], list[Group]]:
    ours = {workload.name for workload in revision.workloads}
    others = sorted({deployment.name for deployment in context.observed.deployments} - ours)
    old = [group_of(each, context) for each in map(history.workload_named, others) if each]
    target = [group_of(workload, context) for workload in revision.workloads]
    return target, [group for group in old if group.replicas or group.leaving]


def _leave_behind(revision: Revision, context: Context) -> list[Rejection]:
    """The rejections after a rollback by hand. What it leaves is not tried again by accident."""
    status = context.model.status.rollout
    rejected = {each.revision: each for each in status.rejected}
    if status.target and status.target not in rejected:
        rejected[status.target] = Rejection(
            revision=status.target,
            reason=Reason.ROLLED_BACK_BY_HAND,
            message=f"It was left for revision {revision.name} with `npuserve rollback`.",
            at=context.timestamp,
        )
    rejected.pop(revision.name, None)
    return list(rejected.values())[-MAX_REJECTIONS:]


def _reject(rollout: RolloutState, why: Cause, context: Context) -> RolloutState:
    # A crash has its last lines in its message.
    needs_log = why.reason == Reason.CANARY_FAILED
    rejection = Rejection(
        revision=rollout.revision.name,
        reason=why.reason,
        message=why.message,
        at=context.timestamp,
        log=last_log_lines(rollout.changed, context) if needs_log else None,
    )
    return replace(rollout, rejected=[*rollout.rejected, rejection][-MAX_REJECTIONS:])


def _rolling_back(rollout: RolloutState, context: Context, history: History) -> RolloutState:
    assert rollout.last_good, "only an update is rolled back"
    target, old = _groups(rollout.last_good, context, history)
    return replace(
        rollout,
        phase=Phase.ROLLING_BACK,
        revision=rollout.last_good,
        target=target,
        old=old,
        to_start_first=[],
    )


def _promoted(rollout: RolloutState) -> RolloutState:
    served = {workload.revision for workload in rollout.revision.workloads}
    return replace(
        rollout,
        phase=Phase.COMPLETE,
        last_good=rollout.revision,
        rejected=[each for each in rollout.rejected if each.revision not in served],
        prefetch=Prefetch(),
        is_promoted=True,
    )


def _is_verified(rollout: RolloutState, context: Context) -> bool:
    if rollout.changes_only_fallbacks:
        return True
    if context.model.spec.rollout.canary is None:
        # A pod is ready only once it has passed its checks.
        return total_ready(rollout.changed) > 0
    return rollout.canary.has_passed


def _is_canary_called_off(rollout: RolloutState, context: Context) -> bool:
    if context.model.spec.rollout.canary is None:
        return True
    return rollout.replicas == 0 and rollout.stored.canary_started_at is not None


def _can_start_canary(step: Step, context: Context) -> bool:
    rollout = step.rollout
    if context.model.spec.rollout.canary is None or rollout.stored.canary_started_at:
        return False
    can_grow = step.blocked is None and total_ready(rollout.old) > 0
    needed = canary_size(rollout.replicas, context) if can_grow else 1
    return total_ready(rollout.changed) >= needed


def _is_complete(step: Step) -> bool:
    """Once the old replicas are gone, new ones that only lack a card do not hold it up."""
    rollout, changed = step.rollout, step.rollout.changed
    if rollout.old or step.handover or any(group.starting for group in changed):
        return False
    is_growing = any(step.wanted[group] > group.replicas for group in changed)
    return rollout.changes_only_fallbacks or (total_ready(changed) > 0 and not is_growing)


def _outage_in_vain(step: Step, context: Context) -> Cause | None:
    """The last replica stopped and still there is no room, so waiting only adds downtime."""
    status = context.model.status.rollout
    has_expired = status.handover and status.handover.freed_at and step.handover is None
    if not (has_expired and status.ready_before_swap and step.rollout.replicas):
        return None
    if any(group.placed for group in step.rollout.groups) or _is_queued(step, context):
        return None
    return Cause(
        Reason.INSUFFICIENT_CAPACITY,
        "The old replica stopped, and the new one still found no room: it needs more than was"
        " freed, or another workload took the cards.",
    )


def _deadline_start(step: Step, context: Context) -> datetime | None:
    """When the update last made progress. None while no deadline runs."""
    rollout = step.rollout
    if not rollout.phase.is_update or _is_waiting_on_others(step, context):
        return None
    if rollout.phase is Phase.CANARY and not rollout.canary.obstacle:
        return None
    if total_ready(rollout.target) > rollout.stored.peak_ready:
        return context.timestamp
    return rollout.stored.progress_at or context.timestamp


def _is_queued(step: Step, context: Context) -> bool:
    """The new pod waits for what no rollback would bring sooner."""
    is_preempted = context.model.status.cards.is_preempted
    return any(
        group.is_gated or group.nominated or (is_preempted and group.waiting)
        for group in step.rollout.target
    )


def _is_waiting_on_others(step: Step, context: Context) -> bool:
    """The deadline is for the revision's own faults, not for a full cluster or no demand."""
    rollout = step.rollout
    if rollout.replicas == 0 or rollout.to_start_first or step.is_held_back or step.has_turn:
        return True
    if rollout.target[0].workload.hosting and rollout.target[0].waiting:
        # Its pool has no pod.
        return True
    is_queued = _is_queued(step, context) or any(awaits_node(g, context) for g in rollout.target)
    if is_queued and not any(group.starting_pods for group in rollout.target):
        return True
    is_draining = any(group.leaving and group.workload.drain_seconds for group in rollout.old)
    if is_draining and not any(group.starting_pods for group in rollout.target):
        # A language model's old replica finishes its streams first. Its grace period bounds that.
        return True
    if step.is_short:
        return False
    if step.blocked and not any(group.starting for group in rollout.target):
        return True
    # Neither revision finds any hardware.
    return rollout.target[-1].waiting > 0 and not any(group.placed for group in rollout.groups)


def _missed_deadline(step: Step, context: Context) -> Cause | None:
    rollout, spec = step.rollout, context.model.spec
    start = _deadline_start(step, context)
    if start is None or not context.due_or_requeue(spec.deadline_seconds, since=start):
        return None
    deadline = spec.rollout.deadline
    if spec.startup_seconds:
        deadline += f" and the llm.startupTime of {spec.startup_time}"
    message = f"No further replica became ready within the deadline of {deadline}."
    if obstacle := rollout.canary.obstacle:
        message = f"For the deadline of {deadline}, the canary waited in vain for {obstacle}"
    problems = [rollout.prefetch.fetch_problem]
    for group in rollout.target:
        problems += [failing_pod_problem(group, context), placement_problem(group, context)]
    problem = next(filter(None, problems), None)
    return Cause(Reason.DEADLINE_EXCEEDED, f"{message} {problem.message}" if problem else message)
