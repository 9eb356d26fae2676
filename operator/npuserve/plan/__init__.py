"""The reconciler's core: a pure function from what is observed, and the time, to what should be."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime

from npuserve.api.base import Json
from npuserve.api.status import ModelStatus
from npuserve.plan.cards.giving_way import share
from npuserve.plan.cards.notices import card_conditions
from npuserve.plan.compile_cache import compile_targets
from npuserve.plan.context import Context
from npuserve.plan.diagnosis import pods_to_replace
from npuserve.plan.expose import expose
from npuserve.plan.health import judge_health
from npuserve.plan.observed import Observed, Pod
from npuserve.plan.pools.conditions import member_conditions
from npuserve.plan.pools.member import Hosted, MemberRequest, host_member
from npuserve.plan.pools.replicas import with_hosted_revisions
from npuserve.plan.pools.sleep import follow_pool
from npuserve.plan.revisions.desired import History
from npuserve.plan.revisions.going_back import revision_to_serve
from npuserve.plan.revisions.jobs import Jobs
from npuserve.plan.rollout.draining import min_available
from npuserve.plan.rollout.groups import Group
from npuserve.plan.rollout.phases import advance
from npuserve.plan.rollout.state import Phase, Step
from npuserve.plan.routing.model import next_routing
from npuserve.plan.routing.route import route_objects
from npuserve.plan.scaling.autoscale import autoscale
from npuserve.plan.status import model_status
from npuserve.render.network import disruption_budget
from npuserve.render.revision import Workload
from npuserve.render.route import pods_service
from npuserve.render.workload import workload_objects
from npuserve.settings import Settings
from npuserve_runtime.contract.pool import METRICS_OFFSET


@dataclass(frozen=True)
class Plan:
    """Applied in this order, a crash at any point is harmless: records, status, objects."""

    # The ControllerRevisions.
    records: list[Json]
    status: ModelStatus
    # Any other child of the model is deleted.
    objects: list[Json]
    requeue_at: datetime | None = None
    # What the next plan needs: Events by uid, and the metrics of these workloads' pods.
    event_lookups: frozenset[str] = frozenset()
    workloads_to_read: list[Workload] = field(default_factory=list)
    pods_to_delete: list[Pod] = field(default_factory=list)
    # The pods whose last log lines the next plan needs, by name.
    log_lookups: frozenset[str] = frozenset()
    # They are deleted with a short grace period.
    pods_to_hurry: Sequence[Pod] = ()
    # Their ReplicaSets are told to stop them first. A later plan lowers the count.
    pods_to_mark: Sequence[Pod] = ()
    # What it asks of pools.
    member: MemberRequest = field(default_factory=MemberRequest)
    pod_annotations: Sequence[tuple[Pod, dict[str, str]]] = ()


def plan(observed: Observed, settings: Settings, now: datetime) -> Plan:
    observed = with_hosted_revisions(observed, now)
    context = Context(observed, settings, now)
    history, jobs = History(observed), Jobs(context)
    routing = next_routing(context)
    scaling = follow_pool(context) or autoscale(context)
    desired = revision_to_serve(context, history, jobs)
    step = advance(desired, scaling.replicas, context, history, jobs)
    hosted = host_member(desired, step, jobs, context)
    exposure = expose(context, routing.router_port, hosted.host, is_diverted=scaling.is_diverted)
    health = judge_health(step, context)
    sharing = share(step, scaling, context)

    findings = [*health.conditions, *routing.conditions, *card_conditions(sharing.status, context)]
    findings += member_conditions(hosted, step, context)
    status = model_status(desired, step, scaling, exposure, jobs, hosted, findings, context)
    objects = [*exposure.objects, *scaling.objects, *jobs.objects]
    in_use, to_read, to_delete = [], [], []
    if step:
        rollout = step.rollout
        objects = _serving_objects(step, context) + objects
        in_use = [*filter(None, [rollout.last_good]), rollout.revision]
        to_delete = pods_to_replace(rollout.groups, context)
        if rollout.phase is Phase.CANARY or scaling.needs_readings or health.needs_readings:
            to_read = [_readable(group.workload, hosted) for group in rollout.groups]
    objects += route_objects(
        routing, step, objects, hosted, context, is_diverted=scaling.is_diverted
    )
    return Plan(
        history.to_keep(desired.revision, in_use),
        status.model_copy(update={"routing": routing.status, "cards": sharing.status}),
        objects,
        context.requeue_at,
        frozenset(context.event_lookups),
        to_read,
        to_delete,
        frozenset(context.log_lookups),
        sharing.pods_to_hurry,
        [
            pod
            for pod in [*sharing.pods_to_mark, *(step.moved if step else [])]
            if not pod.is_marked
        ],
        hosted.request,
        compile_targets(step.rollout.groups, context) if step else (),
    )


def _readable(workload: Workload, hosted: Hosted) -> Workload:
    port = hosted.status.port if workload.hosting and hosted.status else None
    return workload.model_copy(update={"metrics_port": port + METRICS_OFFSET}) if port else workload


def _serving_objects(step: Step, context: Context) -> list[Json]:
    rollout, objects = step.rollout, []
    groups = [group for group in rollout.groups if not group.workload.hosting]
    for group in groups:
        count = step.counts[group]
        # A Deployment stays until its last pod has gone, to account for the pod's cards.
        if step.wanted[group] or group.replicas or group.leaving or group is rollout.target[0]:
            retry = _retry(group, step, context)
            objects += workload_objects(context.model, group.workload, count, retry)
            if group.workload.is_of_pool:
                # For the router of any member.
                objects.append(pods_service(context.model, group.workload))
    if groups and (floor := min_available(step, context)) is not None:
        objects.append(disruption_budget(context.model, floor))
    return objects


def _retry(group: Group, step: Step, context: Context) -> int | None:
    """A number that changes as often as pods that the API server refuses should be tried again."""
    if not (group.pod_refusal and group.placed < group.replicas):
        return None
    seconds = 3 if step.handover or step.has_turn else 20
    context.requeue_after(seconds)
    return int(context.now.timestamp()) // seconds
