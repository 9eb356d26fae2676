"""The reconciler's core: a pure function from what is observed, and the time, to what should be."""

from dataclasses import dataclass, field
from datetime import datetime

from npuserve.api.base import Json
from npuserve.api.status import ModelStatus
from npuserve.plan.context import Clock, Context
from npuserve.plan.diagnosis import pods_to_replace
from npuserve.plan.expose import as_exposed, expose
from npuserve.plan.observed import Observed, Pod
from npuserve.plan.revisions.desired import last_restart, wanted_revision
from npuserve.plan.revisions.history import History
from npuserve.plan.revisions.jobs import Jobs
from npuserve.plan.rollout.groups import Group, min_available
from npuserve.plan.rollout.phases import Rollout, advance
from npuserve.plan.scaling.autoscale import as_scaled, autoscale
from npuserve.plan.status.build import model_status
from npuserve.plan.status.readiness import assess
from npuserve.render.revision import Workload
from npuserve.render.service import disruption_budget
from npuserve.render.workload import workload_objects
from npuserve.settings import Settings


@dataclass(frozen=True)
class Plan:
    """Applied in this order, a crash at any point is harmless: records, status, objects."""

    records: list[Json]
    status: ModelStatus
    # Any other child of the model is deleted.
    objects: list[Json]
    requeue_at: datetime | None = None
    # What the next plan wants to be told: Events by uid, and the metrics of these workloads' pods.
    event_lookups: frozenset[str] = frozenset()
    workloads_to_read: list[Workload] = field(default_factory=list)
    pods_to_delete: list[Pod] = field(default_factory=list)


def plan(observed: Observed, settings: Settings, now: datetime) -> Plan:
    context = Context(observed, settings, Clock(now))
    model, history, jobs = observed.model, History(observed), Jobs(context)
    scaling, exposure = autoscale(context), expose(context)
    replicas = scaling.replicas

    wanted = wanted_revision(context, history, jobs)
    rollout = advance(wanted, replicas, context, history, jobs)
    health = assess(wanted, rollout, replicas, context)
    health = as_exposed(as_scaled(health, scaling, rollout, context), exposure)

    notes = (rollout.notes if rollout else model.status.rollout).model_copy(
        update={"restarted_at": last_restart(model), "fetch_faults": jobs.faults}
    )
    status = model_status(health, wanted, rollout, notes, scaling, exposure, context)
    objects = [*exposure.objects, *scaling.objects, *jobs.objects]
    in_use, to_read, to_delete = [], [], []
    if rollout:
        objects = _serving_objects(rollout, replicas, context) + objects
        in_use = [*filter(None, [rollout.last_good]), rollout.revision]
        to_delete = pods_to_replace(rollout.target + rollout.old, context)
        if notes.canary_started_at or scaling.needs_readings:
            to_read = [group.workload for group in rollout.target + rollout.old]
    return Plan(
        history.records(wanted.revision, in_use),
        status,
        objects,
        context.clock.next_change,
        frozenset(context.event_lookups),
        to_read,
        to_delete,
    )


def _serving_objects(rollout: Rollout, replicas: int, context: Context) -> list[Json]:
    objects = []
    for group in rollout.target + rollout.old:
        count = rollout.step.counts[group]
        # A Deployment stays until its last pod has gone, to account for the pod's cards.
        if count or group.replicas or group.leaving or group is rollout.target[0]:
            objects += workload_objects(
                context.model, group.workload, count, _retry(group, rollout, context)
            )
    if replicas > 1:
        floor = min_available(rollout.target + rollout.old, replicas, context)
        objects.append(disruption_budget(context.model, floor))
    return objects


def _retry(group: Group, rollout: Rollout, context: Context) -> int | None:
    """A number that changes as often as pods that the API server refuses should be tried again."""
    if not (group.pod_refusal and group.placed < group.replicas):
        return None
    seconds = 3 if rollout.notes.handover else 20
    context.clock.requeue_after(seconds)
    return int(context.clock.now.timestamp()) // seconds
