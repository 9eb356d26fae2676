"""Writes a model's status."""

from collections.abc import Iterator
from datetime import datetime

from pydantic import ValidationError

from npuserve.api.base import Json
from npuserve.api.status import (
    MAX_MESSAGE,
    MAX_VARIANTS,
    Condition,
    ModelStatus,
    RolloutStatus,
    VariantStatus,
)
from npuserve.plan.conditions import Fact
from npuserve.plan.context import Clock, Context
from npuserve.plan.expose import Exposure
from npuserve.plan.revisions.desired import Wanted
from npuserve.plan.rollout.groups import total_ready
from npuserve.plan.rollout.phases import Rollout
from npuserve.plan.scaling.autoscale import Scaling
from npuserve.plan.status.readiness import Health
from npuserve.render import names
from npuserve.render.revision import Revision
from npuserve_runtime.contract.reasons import Reason


def model_status(
    health: Health,
    wanted: Wanted,
    rollout: Rollout | None,
    notes: RolloutStatus,
    scaling: Scaling,
    exposure: Exposure,
    context: Context,
) -> ModelStatus:
    model = context.model
    groups = rollout.target + rollout.old if rollout else []
    serving = _serving_revision(rollout) if rollout else None
    facts = [*_health_facts(health), _availability(total_ready(groups)), *_notices(wanted, rollout)]
    # A later fact replaces an earlier one of its type.
    facts = list({fact.type: fact for fact in facts + scaling.facts + exposure.facts}.values())
    selector = names.serving_selector(model.metadata.name)
    return ModelStatus(
        observed_generation=model.metadata.generation,
        conditions=_conditions(facts, model.status, model.metadata.generation, context.clock),
        service_name=names.service_name(model.metadata.name),
        url=exposure.url,
        revision=serving.name if serving else None,
        artifact_digest=serving.preferred.digest if serving else None,
        replicas=sum(group.placed + group.waiting for group in groups),
        ready_replicas=total_ready(groups),
        selector=",".join(f"{key}={value}" for key, value in selector.items()),
        variants=list(_variants(rollout))[:MAX_VARIANTS] if rollout else [],
        rollout=notes,
        autoscaling=scaling.notes,
    )


def _serving_revision(rollout: Rollout) -> Revision:
    """The last good one until no replica of it is left."""
    return rollout.last_good if rollout.last_good and total_ready(rollout.old) else rollout.revision


def _health_facts(health: Health) -> Iterator[Fact]:
    for state in ("Ready", "Reconciling", "Stalled"):
        holds = state == health.state
        yield Fact(state, holds, health.reason, health.message if holds or state == "Ready" else "")


def _availability(ready: int) -> Fact:
    if ready:
        return Fact("Available", True, Reason.SERVING, "Requests are being answered.")
    return Fact("Available", False, Reason.NO_READY_REPLICA, "No replica is ready to answer.")


def _notices(wanted: Wanted, rollout: Rollout | None) -> Iterator[Fact]:
    """Conditions that are present only while they apply."""
    if wanted.is_outdated:
        message = "A newer runtime or class setting is available. `npuserve restart` takes it up."
        yield Fact("RuntimeUpdateAvailable", True, Reason.NEWER_RUNTIME, message)
    groups = rollout.target + rollout.old if rollout else []
    if any(group.replicas and group.workload.may_emulate for group in groups):
        message = (
            "The parameter emulate is set, so a replica that finds no NPU runs on an emulator."
            " That checks the model's answers, and says nothing of a card's speed."
        )
        yield Fact("Emulated", True, Reason.EMULATOR_ALLOWED, message)
    if problem := wanted.poll_problem:
        message = f"Cannot look for new bytes: {problem.message}"
        yield Fact("ArtifactPolled", False, problem.reason, message)
    if rollout and (problem := rollout.preparation.rollback_problem):
        message = (
            "The last good revision's bytes cannot be fetched now, so a rollback could not"
            f" restore replaced replicas. {problem.message}"
        )
        yield Fact("RollbackPossible", False, problem.reason, message)


def _variants(rollout: Rollout) -> Iterator[VariantStatus]:
    for group in rollout.target + rollout.old:
        if group in rollout.target or group.replicas:
            yield VariantStatus(
                accelerator=group.workload.accelerator.type,
                revision=group.workload.revision,
                deployment=group.workload.name,
                replicas=rollout.step.counts[group],
                ready_replicas=group.ready,
            )


def _conditions(
    facts: list[Fact], previous: ModelStatus, generation: int, clock: Clock
) -> list[Condition]:
    written = []
    for fact in facts:
        before = previous.condition(fact.type)
        if before and (before.status == "True") == fact.holds:
            since = before.last_transition_time
        else:
            since = clock.stamp
        written.append(
            Condition(
                type=fact.type,
                status="True" if fact.holds else "False",
                reason=fact.reason,
                message=fact.message[:MAX_MESSAGE],
                observed_generation=generation,
                last_transition_time=since,
            )
        )
    return written


def unreadable_spec_status(body: Json, error: ValidationError, now: datetime) -> ModelStatus:
    """For a spec that the API server took and this operator cannot read."""
    first = error.errors()[0]
    message = (
        f"{'.'.join(map(str, first['loc']))}: {first['msg']}. If the field is right,"
        " the operator is older than the CRD."
    )
    before = ModelStatus.from_json(body.get("status", {}))
    generation = body["metadata"]["generation"]
    facts = list(_health_facts(Health("Stalled", Reason.INVALID_SPEC, message)))
    conditions = _conditions(facts, before, generation, Clock(now))
    # The pods are left alone, so what was last seen of them stands, as the replica counts do.
    if available := before.condition("Available"):
        conditions.append(available)
    return before.model_copy(
        update={
            "observed_generation": generation,
            "conditions": conditions,
            "rollout": before.rollout.model_copy(update={"claim": None}),
        }
    )
