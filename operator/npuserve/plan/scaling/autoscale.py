"""How many replicas a model's load calls for."""

import math
from dataclasses import dataclass, field
from datetime import datetime, timedelta

from npuserve.api.autoscaling import Autoscaling, AutoscalingStatus
from npuserve.api.base import Json
from npuserve.plan.conditions import Fact
from npuserve.plan.context import Context
from npuserve.plan.observed import Problem
from npuserve.plan.rollout.groups import total_ready
from npuserve.plan.rollout.phases import Rollout
from npuserve.plan.scaling.scale_to_zero import Sleep, last_wake_call, next_sleep
from npuserve.plan.status.readiness import Health
from npuserve.render.activator import diversion
from npuserve_runtime.contract.durations import parse_duration
from npuserve_runtime.contract.reasons import Reason

_READ_EVERY_SECONDS = 2
# Load this far above the target adds no replica. Going down has no such margin, so a load that
# hovers at a boundary moves nothing.
_TOLERANCE = 1.1
# One reading that fails is no news.
_UNREADABLE_SECONDS = 10


@dataclass(frozen=True)
class Scaling:
    replicas: int
    notes: AutoscalingStatus | None = None
    objects: list[Json] = field(default_factory=list)
    facts: list[Fact] = field(default_factory=list)
    needs_readings: bool = False


def autoscale(context: Context) -> Scaling:
    model = context.model
    policy, before = model.spec.autoscaling, model.status.autoscaling
    if policy is None and (before is None or model.spec.replicas == 0):
        return Scaling(model.spec.replicas)
    sleep = next_sleep(context)
    if policy is None and sleep.state == "Awake":
        return Scaling(model.spec.replicas)

    if sleep.state == "Asleep":
        replicas = 0
    else:
        replicas = _follow_load(policy, context) if policy else model.spec.replicas
    activation, stamp = context.observed.network.activation, context.clock.stamp
    notes = AutoscalingStatus(
        replicas=replicas,
        scaled_at=before.scaled_at if before and before.replicas == replicas else stamp,
        state=sleep.state,
        state_since=before.state_since if before and before.state == sleep.state else stamp,
        activator_port=None if sleep.state == "Awake" else activation.port,
        woken_at=last_wake_call(model),
    )
    objects = []
    if sleep.is_routed and activation.addresses and activation.port:
        templates = [deployment.template for deployment in context.observed.deployments]
        objects.append(diversion(model, activation.addresses, activation.port, templates))
    needs_readings = policy is not None and replicas > 0
    if needs_readings:
        context.clock.requeue_after(_READ_EVERY_SECONDS)
    return Scaling(replicas, notes, objects, _facts(sleep, context), needs_readings)


def _follow_load(policy: Autoscaling, context: Context) -> int:
    model, observed = context.model, context.observed
    before = model.status.autoscaling
    if before:
        current = before.replicas
    else:
        # A model that serves already goes on from the size that it has.
        current = model.spec.replicas if model.status.rollout.last_good else 0

    # Two readings in a row, so that one spike takes no card.
    latest = [sample.concurrency for sample in observed.load.samples[-2:]]
    demand = (min(latest) if len(latest) == 2 else 0) + observed.network.activation.held
    if demand > current * policy.target_concurrency * _TOLERANCE:
        wanted = math.ceil(min(demand / policy.target_concurrency, policy.max_replicas))
    elif before and (peak := _peak(policy, before.scaled_at, context)) is not None:
        needed = math.ceil(min(peak / policy.target_concurrency, current))
        wanted = max(needed, math.ceil(current / 2))
    else:
        wanted = current
    return max(1, policy.min_replicas, min(wanted, policy.max_replicas))


def _peak(policy: Autoscaling, scaled_at: datetime, context: Context) -> float | None:
    """The highest load of the last `scaleDownAfter`, if all of it was seen at the present size."""
    samples = context.observed.load.samples
    start = context.clock.now - timedelta(seconds=parse_duration(policy.scale_down_after))
    window = [sample for sample in samples if sample.at > start]
    if not window or samples[0].at > start or scaled_at > start:
        return None
    if not all(sample.is_complete for sample in window):
        return None
    return max(sample.concurrency for sample in window)


def _facts(sleep: Sleep, context: Context) -> list[Fact]:
    facts = []
    can_wake = context.observed.network.activation.addresses and not sleep.obstacle
    if sleep.state == "Asleep" and can_wake:
        facts.append(Fact("Available", True, Reason.ASLEEP, "The next request wakes the model."))
    for name, problem in ("SleepAllowed", sleep.obstacle), ("ScalingActive", _blindness(context)):
        if problem:
            facts.append(Fact(name, False, problem.reason, problem.message))
    return facts


def _blindness(context: Context) -> Problem | None:
    policy, load = context.model.spec.autoscaling, context.observed.load
    if policy is None or load.unreadable_since is None:
        return None
    # After a restart of the operator, what the status says already stands.
    is_known = context.model.status.condition("ScalingActive") is not None
    if not (is_known or context.clock.has_passed(_UNREADABLE_SECONDS, since=load.unreadable_since)):
        return None
    names = " and ".join(policy.metrics.to_json().values()) if policy.metrics else "the load"
    return Problem(
        Reason.METRICS_MISSING,
        f"The operator cannot read {names} from every ready pod, so no replica is stopped. Check"
        " that no NetworkPolicy keeps it from the metrics port, and that a custom server exports"
        " the metrics that spec.autoscaling.metrics names.",
    )


def as_scaled(
    health: Health, scaling: Scaling, rollout: Rollout | None, context: Context
) -> Health:
    """A model that sleeps, wakes or grows by its own policy is ready."""
    policy, notes = context.model.spec.autoscaling, scaling.notes
    if policy is None or notes is None or rollout is None:
        return health
    if health.reason == Reason.SCALED_TO_ZERO:
        if hindrance := next((f for f in scaling.facts if f.type == "SleepAllowed"), None):
            return Health("Ready", Reason.ASLEEP, f"It holds no card. {hindrance.message}")
        return Health("Ready", Reason.ASLEEP, "It holds no card, and the next request wakes it.")
    if health.reason != Reason.STARTING or rollout.notes.last_good != rollout.revision.name:
        return health
    ready = total_ready(rollout.target)
    if ready >= max(1, policy.min_replicas):
        return Health("Ready", Reason.SCALING_UP, health.message)
    if policy.min_replicas == 0 and notes.state == "Waking":
        return Health("Ready", Reason.WAKING, f"Requests are held meanwhile. {health.message}")
    return health
