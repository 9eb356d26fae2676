"""Writes a model's status from what the plan's steps found."""

from collections.abc import Iterator
from datetime import datetime

from pydantic import ValidationError

from npuserve.api.base import Json
from npuserve.api.cards import CardsStatus
from npuserve.api.pool import pool_key, pool_spec_of
from npuserve.api.status import MAX_VARIANTS, Condition, ModelStatus, VariantStatus
from npuserve.api.steering import RollbackHold
from npuserve.plan.conditions import Cause, ConditionType, Proposal, Rank, pick_conditions
from npuserve.plan.context import Context
from npuserve.plan.expose import Exposure
from npuserve.plan.pools.member import Hosted
from npuserve.plan.readiness import readiness
from npuserve.plan.revisions.desired import Desired, last_restart
from npuserve.plan.revisions.going_back import describe_hold
from npuserve.plan.revisions.jobs import Jobs
from npuserve.plan.revisions.served import served_revisions
from npuserve.plan.revisions.serving import served_name, serving_revision
from npuserve.plan.rollout.groups import Group, total_ready
from npuserve.plan.rollout.phases import rollout_status
from npuserve.plan.rollout.state import Phase, Step
from npuserve.plan.scaling.autoscale import SUSPENDED, Scaling
from npuserve.render import names
from npuserve_runtime.contract.failure import Reason

_NOT_OF_POOLS = ("url", "artifact_digest", "artifact_uri", "desired_artifact_uri", "model_name")


def model_status(
    desired: Desired,
    step: Step | None,
    scaling: Scaling,
    exposure: Exposure,
    jobs: Jobs,
    hosted: Hosted,
    findings: list[Proposal],
    context: Context,
) -> ModelStatus:
    model, generation = context.model, context.model.metadata.generation
    groups = step.rollout.groups if step else []
    proposals = [*desired.conditions, *scaling.conditions, *exposure.conditions, *findings]
    proposals += _replica_conditions(groups, context)
    hold = _hold(desired, step)
    if hold and not hold.failed:
        cause = Cause(Reason.ROLLED_BACK_BY_HAND, describe_hold(hold, context))
        proposals.append(Proposal(ConditionType.SPEC_OVERRIDDEN, cause))
    pools = context.observed.pools
    if refusal := context.observed.refusal or (pools.refusal if pool_spec_of(model) else None):
        proposals.append(Proposal(ConditionType.STALLED, refusal, rank=Rank.REFUSAL))
    if step:
        proposals += step.rollout.prefetch.conditions
        # Diagnosing pods costs Event lookups and requeues, so it is done only if it can win.
        if desired.revision and all(each.rank < Rank.REPLICAS for each in proposals):
            proposals.append(readiness(step, desired.revision, desired.hold, scaling, context))

    serving = serving_revision(step.rollout, context) if step else None
    rollout = rollout_status(step, context) if step else model.status.rollout
    canary = step.rollout.canary.status if step and step.rollout.phase is Phase.CANARY else None
    remembered = {
        "restarted_at": last_restart(model),
        "key_aliases": desired.key_aliases
        if desired.starts_rollback
        else model.status.rollout.key_aliases,
        "fetch_faults": jobs.faults,
    }
    selector = names.serving_selector(model.metadata.name)
    own = [group for group in groups if not group.workload.hosting]
    ready = max(hosted.serving, total_ready(groups) - total_ready(own))
    view = pools.views.get(hosted.host.pool) if hosted.host else None
    status = ModelStatus(
        observed_generation=generation,
        conditions=_conditions(proposals, model.status, generation, context.timestamp),
        phase=step.rollout.phase if step else Phase.RESOLVING,
        service_name=names.service_name(model.metadata.name),
        url=exposure.url,
        revision=serving.name if serving else None,
        artifact_digest=serving.preferred.digest if serving else None,
        artifact_uri=serving.preferred.artifact["uri"] if serving else None,
        model_name=served_name(serving, context) if serving else None,
        desired_artifact_uri=model.spec.artifact.uri,
        canary=canary,
        rollback=hold,
        request=step.rollout.request if step else desired.request,
        served=served_revisions(model.status, rollout.last_good, context.timestamp),
        replicas=sum(each.placed + each.waiting for each in own)
        + len(view.replicas if view else ()),
        ready_replicas=total_ready(own) + ready,
        selector=",".join(f"{key}={value}" for key, value in selector.items()),
        variants=_variants(step)[:MAX_VARIANTS] if step else [],
        rollout=rollout.model_copy(update=remembered),
        autoscaling=scaling.status,
        pool=hosted.status,
        members=pools.members,
    )
    return status.model_copy(update=dict.fromkeys(_NOT_OF_POOLS)) if pool_spec_of(model) else status


def _hold(desired: Desired, step: Step | None) -> RollbackHold | None:
    """A failed one is remembered, so that the model stays Stalled until a person acts."""
    has_failed = step is not None and step.rollout.phase in (Phase.ROLLING_BACK, Phase.ROLLED_BACK)
    return desired.hold.model_copy(update={"failed": has_failed}) if desired.hold else None


def _replica_conditions(groups: list[Group], context: Context) -> Iterator[Proposal]:
    if total_ready(groups):
        cause = Cause(Reason.SERVING, "Requests are being answered.")
        yield Proposal(ConditionType.AVAILABLE, cause)
    elif context.model.spec.suspend:
        yield Proposal(ConditionType.AVAILABLE, SUSPENDED, is_true=False)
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
            accelerator=pool_key(hosting.pool)
            if (hosting := group.workload.hosting)
            else group.workload.accelerator.type,
            revision=group.workload.revision,
            deployment=group.workload.name,
            replicas=step.wanted[group],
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
            # It cannot act on a turn, nor give way.
            "cards": CardsStatus(),
        }
    )
