"""Writes a model's status, and says from its replicas if it is ready, reconciling or stalled."""

from collections.abc import Iterator
from datetime import datetime

from pydantic import ValidationError

from npuserve.api.base import Json
from npuserve.api.status import MAX_VARIANTS, Condition, ModelStatus, VariantStatus
from npuserve.plan.conditions import Cause, ConditionType, Proposal, Rank, pick_conditions
from npuserve.plan.context import Context
from npuserve.plan.diagnosis import failing_pod_problem, placement_problem
from npuserve.plan.expose import Exposure
from npuserve.plan.revisions.desired import Desired, last_restart
from npuserve.plan.revisions.jobs import Jobs
from npuserve.plan.rollout.groups import Group, serves_on_preferred, total_ready
from npuserve.plan.rollout.phases import rollout_status
from npuserve.plan.rollout.replicas import nodes_in_the_way
from npuserve.plan.rollout.state import Blocked, Phase, RolloutState, Step
from npuserve.plan.scaling.autoscale import Scaling
from npuserve.render import names
from npuserve.render.revision import Revision
from npuserve_runtime.contract.failure import Reason


def model_status(
    desired: Desired,
    step: Step | None,
    scaling: Scaling,
    exposure: Exposure,
    jobs: Jobs,
    context: Context,
) -> ModelStatus:
    model, generation = context.model, context.model.metadata.generation
    groups = step.rollout.groups if step else []
    proposals = [*desired.conditions, *scaling.conditions, *exposure.conditions]
    proposals += _replica_conditions(groups)
    if refusal := context.observed.refusal:
        proposals.append(Proposal(ConditionType.STALLED, refusal, rank=Rank.REFUSAL))
    if step:
        proposals += step.rollout.prefetch.conditions
        # Diagnosing pods costs Event lookups and requeues, so it is done only if it can win.
        if desired.revision and all(each.rank < Rank.REPLICAS for each in proposals):
            proposals.append(_readiness(step, desired.revision, scaling, context))

    serving = _serving_revision(step.rollout) if step else None
    rollout = rollout_status(step, context) if step else model.status.rollout
    selector = names.serving_selector(model.metadata.name)
    return ModelStatus(
        observed_generation=generation,
        conditions=_conditions(proposals, model.status, generation, context.timestamp),
        phase=step.rollout.phase if step else Phase.RESOLVING,
        service_name=names.service_name(model.metadata.name),
        url=exposure.url,
        revision=serving.name if serving else None,
        artifact_digest=serving.preferred.digest if serving else None,
        replicas=sum(group.placed + group.waiting for group in groups),
        ready_replicas=total_ready(groups),
        selector=",".join(f"{key}={value}" for key, value in selector.items()),
        variants=_variants(step)[:MAX_VARIANTS] if step else [],
        rollout=rollout.model_copy(
            update={"restarted_at": last_restart(model), "fetch_faults": jobs.faults}
        ),
        autoscaling=scaling.status,
    )


def _serving_revision(rollout: RolloutState) -> Revision:
    """The last good one until no replica of it is left."""
    return rollout.last_good if rollout.last_good and total_ready(rollout.old) else rollout.revision


def _replica_conditions(groups: list[Group]) -> Iterator[Proposal]:
    if total_ready(groups):
        cause = Cause(Reason.SERVING, "Requests are being answered.")
        yield Proposal(ConditionType.AVAILABLE, cause)
    else:
        cause = Cause(Reason.NO_READY_REPLICA, "No replica is ready to answer.")
        yield Proposal(ConditionType.AVAILABLE, cause, is_true=False)
    if any(group.replicas and group.workload.may_emulate for group in groups):
        message = (
            "The parameter emulate is set, so a replica that finds no NPU runs on an emulator."
            " That checks the model's answers, and says nothing of a card's speed."
        )
        yield Proposal(ConditionType.EMULATED, Cause(Reason.EMULATOR_ALLOWED, message))


def _variants(step: Step) -> list[VariantStatus]:
    return [
        VariantStatus(
            accelerator=group.workload.accelerator.type,
            revision=group.workload.revision,
            deployment=group.workload.name,
            replicas=step.counts[group],
            ready_replicas=group.ready,
        )
        for group in step.rollout.groups
        if group in step.rollout.target or group.replicas
    ]


def _conditions(
    proposals: list[Proposal], previous: ModelStatus, generation: int, now: datetime
) -> list[Condition]:
    def since(winner: Proposal) -> datetime:
        before = previous.condition(winner.type)
        if before and (before.status == "True") == winner.is_true:
            return before.last_transition_time
        return now

    return [
        Condition(
            type=winner.type,
            status="True" if winner.is_true else "False",
            reason=winner.cause.reason,
            message=winner.cause.message,
            observed_generation=generation,
            last_transition_time=since(winner),
        )
        for winner in pick_conditions(proposals)
    ]


def unreadable_spec_status(body: Json, error: ValidationError, now: datetime) -> ModelStatus:
    """For a spec that the API server took and this operator cannot read."""
    first = error.errors()[0]
    message = (
        f"{'.'.join(map(str, first['loc']))}: {first['msg']}. If the field is right,"
        " the operator is older than the CRD."
    )
    before = ModelStatus.from_json(body.get("status", {}))
    generation = body["metadata"]["generation"]
    stalled = Proposal(ConditionType.STALLED, Cause(Reason.INVALID_SPEC, message), rank=Rank.SPEC)
    conditions = _conditions([stalled], before, generation, now.replace(microsecond=0))
    # The pods are left alone, so what was last seen of them stands, as the replica counts do.
    if available := before.condition(ConditionType.AVAILABLE):
        conditions.append(available)
    return before.model_copy(
        update={
            "observed_generation": generation,
            "conditions": conditions,
            "rollout": before.rollout.model_copy(update={"reservation": None}),
        }
    )


def _readiness(step: Step, desired: Revision, scaling: Scaling, context: Context) -> Proposal:
    rollout, phase, replicas = step.rollout, step.rollout.phase, step.rollout.replicas
    ready = min(replicas, total_ready(rollout.target))
    if phase in (Phase.ROLLING_BACK, Phase.ROLLED_BACK):
        return _stalled(_rolled_back(desired.name, rollout, context))
    if replicas == 0 and not any(group.replicas for group in rollout.old):
        return Proposal(ConditionType.READY, scaling.cause_at_zero)
    if phase is Phase.COMPLETE and ready == replicas:
        return _serving(rollout, context)
    if problem := _update_problem(step) or _pod_problem(step, context):
        return _stalled(problem)

    progress = f"{ready} of {replicas} replicas of revision {rollout.revision.name} are ready."
    if phase is Phase.CANARY:
        return _reconciling(Reason.CANARY, f"Judging the canary. {progress}")
    if step.is_yielding:
        message = f"Another model's update has first call on the cards for a moment. {progress}"
        return _reconciling(Reason.WAITING_FOR_CARDS, message)
    if phase is Phase.COMPLETE and (growth := scaling.cause_of_growth(ready, progress)):
        return Proposal(ConditionType.READY, growth)
    is_replacing = phase not in (Phase.STARTING, Phase.COMPLETE)
    return _reconciling(Reason.ROLLING_OUT if is_replacing else Reason.STARTING, progress)


def _stalled(problem: Cause) -> Proposal:
    return Proposal(ConditionType.STALLED, problem, rank=Rank.REPLICAS)


def _reconciling(reason: Reason, message: str) -> Proposal:
    return Proposal(ConditionType.RECONCILING, Cause(reason, message), rank=Rank.REPLICAS)


def _serving(rollout: RolloutState, context: Context) -> Proposal:
    replicas, preferred = rollout.replicas, rollout.target[0]
    message = f"{replicas} of {replicas} replicas serve revision {rollout.revision.name}."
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
    model = context.model.metadata
    parts = [
        f"Revision {name} was rolled back to {rollout.revision.name}. {rejection.message}",
        f"Correct the model, or run `npuserve restart {model.name} -n {model.namespace}` to try it"
        " again, also after a change to rollout.deadline or rollout.canary.",
    ]
    if problem := _failing_pod(rollout, context):
        parts.append(f"The rollback could not restore the replaced replicas: {problem.message}")
    if left := total_ready(rollout.old):
        parts.append(f"{left} of its replicas serve until there is room to replace them.")
    return Cause(Reason(rejection.reason), " ".join(parts))


def _failing_pod(rollout: RolloutState, context: Context) -> Cause | None:
    problems = (failing_pod_problem(group, context) for group in rollout.target)
    return next(filter(None, problems), None)


def _update_problem(step: Step) -> Cause | None:
    rollout = step.rollout
    if rollout.prefetch.fetch_problem:
        return rollout.prefetch.fetch_problem
    if step.blocked is not Blocked.LAST_REPLICA or not rollout.target[-1].waiting:
        return None
    accelerator = rollout.revision.preferred.accelerator.type
    return Cause(
        Reason.NO_SPARE_CARD,
        f"The update needs a free {accelerator}, and the only replica that serves holds the one it"
        " could have. Free a card, add spec.fallbacks to serve from other hardware meanwhile, or"
        " set spec.rollout.allowDowntime to stop the old replica first.",
    )


def _pod_problem(step: Step, context: Context) -> Cause | None:
    rollout, preferred = step.rollout, step.rollout.target[0]
    if problem := _failing_pod(rollout, context):
        return problem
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
    if step.handover or step.reservation or any(group.leaving for group in rollout.old):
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
