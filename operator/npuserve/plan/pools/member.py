"""What a member asks of its pools after a step of its rollout, and where its Service leads."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from npuserve.api.base import Json
from npuserve.api.membership import MAX_HOSTED, HostedRevision, MemberStatus
from npuserve.plan.context import Context
from npuserve.plan.pools.replicas import is_barred_everywhere, serving_count
from npuserve.plan.revisions.desired import Desired
from npuserve.plan.revisions.jobs import Jobs
from npuserve.plan.rollout.groups import Group
from npuserve.plan.rollout.state import Step
from npuserve.render.network import Host
from npuserve_runtime.contract import pool as contract
from npuserve_runtime.contract.durations import parse_duration


@dataclass(frozen=True)
class MemberRequest:
    # By the pool's name.
    entries: Mapping[str, contract.Member] = field(default_factory=dict)
    # The pools that must have a pod, for a verdict that the member still lacks.
    wakes: frozenset[str] = frozenset()


@dataclass(frozen=True)
class Hosted:
    status: MemberStatus | None = None
    request: MemberRequest = field(default_factory=MemberRequest)
    # How many of that pool's pods serve the model.
    serving: int = 0

    @property
    def host(self) -> Host | None:
        """Where the Service leads, unless that is to pods of the model's own."""
        status = self.status
        return Host(status.name, status.port) if status and status.name and status.port else None


def host_member(desired: Desired, step: Step | None, jobs: Jobs, context: Context) -> Hosted:
    model, pools = context.model, context.observed.pools
    groups = [each for each in step.rollout.groups if each.workload.hosting] if step else []
    if not (groups or jobs.lookups):
        return Hosted()
    before = model.status.pool or MemberStatus()
    stored = {each.name: each for each in before.revisions}
    revisions = {
        group: _next(group, stored.get(group.workload.name), step.wanted[group] > 0, context)
        for group in groups
        if step and (step.wanted[group] or group.replicas or group.leaving)
    }
    wanted = {group: each for group, each in revisions.items() if each.is_wanted}
    port = pools.port or before.port
    names = dict.fromkeys([*(each.pool for each in wanted.values()), *jobs.lookups])
    entries = {
        name: _entry(name, wanted, step, jobs.lookups.get(name, {}), port, context)
        for name in names
    }

    lead = _lead([g for g in step.rollout.groups if step.wanted[g]], step) if step else None
    leading = wanted.get(lead) if lead else None
    wakes = {each.pool for each in wanted.values() if not (each.has_passed or each.fault)}
    is_asked = desired.revision is None or (desired.request and desired.request.is_pending)
    if is_asked and not jobs.faults:
        wakes |= jobs.lookups.keys()
    status = MemberStatus(
        name=leading.pool if leading and port else None,
        port=port,
        revisions=list(revisions.values())[:MAX_HOSTED],
    )
    serving = serving_count(leading, pools.views.get(leading.pool)) if leading else 0
    return Hosted(status, MemberRequest(entries, frozenset(wakes)), serving)


def _next(
    group: Group, stored: HostedRevision | None, is_wanted: bool, context: Context
) -> HostedRevision:
    assert group.workload.hosting
    if stored and (stored.is_wanted or not is_wanted):
        return stored.model_copy(update={"is_wanted": is_wanted})
    # One that is wanted again may have been unloaded meanwhile, and takes its checks anew.
    pool = group.workload.hosting.pool
    return HostedRevision(name=group.workload.name, pool=pool, since=context.timestamp)


def _lead(groups: list[Group], step: Step) -> Group | None:
    """The one of these that should get the requests. An old one keeps them until it is stopped."""
    rollout = step.rollout

    def rank(group: Group) -> tuple[bool, bool, bool]:
        return group.ready > 0, group is rollout.rollback_group, group in rollout.old

    return max(groups, key=rank, default=None)


def _entry(
    pool: str,
    wanted: Mapping[Group, HostedRevision],
    step: Step | None,
    lookups: Mapping[str, Json],
    port: int | None,
    context: Context,
) -> contract.Member:
    model = context.model
    here = {group: each for group, each in wanted.items() if each.pool == pool}
    lead = _lead(list(here), step) if step else None
    serving = here[lead] if lead else None
    revisions = []
    for group, hosted in here.items():
        entry, fault = group.workload.entry, hosted.fault
        assert entry
        barred = contract.Fault(**dict(fault)) if fault and is_barred_everywhere(hosted) else None
        revisions.append(entry.model_copy(update={"barred": barred}))
    return contract.Member(
        name=model.metadata.name,
        uid=model.metadata.uid,
        port=port or 0,
        revisions=revisions,
        serving=serving.name if serving else None,
        is_required=bool(serving and serving.has_passed and not serving.fault),
        load_timeout=parse_duration(model.spec.rollout.deadline),
        lookups=dict(lookups),
    )
