"""The revisions that are stored in the cluster, and the one that the spec asks for."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from pydantic import ValidationError

from npuserve.api import RESTART_ANNOTATION
from npuserve.api.artifact import ResolvedArtifact
from npuserve.api.base import Json
from npuserve.api.metadata import stamp_in
from npuserve.api.model import InferenceModel
from npuserve.api.steering import RequestStatus, RollbackHold
from npuserve.plan.conditions import Cause, ConditionType, Proposal, Rank
from npuserve.plan.context import Context
from npuserve.plan.observed import ControllerRevision, Observed
from npuserve.plan.revisions.jobs import JobResult, Jobs, cache_nodes
from npuserve.render import names
from npuserve.render.member import check_fits_pool
from npuserve.render.pods.artifact import member_request
from npuserve.render.pods.job import artifact_job, job_inputs
from npuserve.render.revision import (
    Revision,
    Workload,
    artifact_key,
    check_variant,
    controller_revision,
    controller_revision_name,
    render_revision,
    with_contents,
)
from npuserve.render.variants import Variant, variants_of
from npuserve_runtime.contract.durations import parse_duration
from npuserve_runtime.contract.failure import Failure, Reason

# Besides those in use. Reverting to one of them brings back its very bytes.
_HISTORY_LIMIT = 10
# While a model has never served and its bytes are at fault, poll this often for corrected ones.
_REPAIR_POLL_SECONDS = 20
# Each poll costs a pod, so a model that nobody has corrected for a while is polled less.
_EAGER_REPAIR_SECONDS = 600
_SLOW_REPAIR_POLL_SECONDS = 120


class History:
    def __init__(self, observed: Observed) -> None:
        self._observed = observed
        self._newest_first: list[tuple[ControllerRevision, Revision]] = []
        self._unreadable: list[ControllerRevision] = []
        for stored in sorted(observed.records, key=lambda each: (-each.revision, each.name)):
            try:
                self._newest_first.append((stored, Revision.from_json(stored.data)))
            except ValidationError:
                self._unreadable.append(stored)

    @property
    def records(self) -> list[tuple[ControllerRevision, Revision]]:
        """Those that can be read, the one that was desired last first."""
        return self._newest_first

    def revision(self, name: str | None) -> Revision | None:
        stored = next((each for _, each in self._newest_first if each.name == name), None)
        if stored is None and name is not None:
            # Someone deleted its ControllerRevision, but its Deployment says the same.
            workload = self.workload_of_revision(name)
            if workload and not workload.is_fallback:
                return Revision(format=1, workloads=[workload])
        return stored

    def workload_named(self, name: str) -> Workload | None:
        return next((each for each in self._workloads() if each.name == name), None)

    def workload_of_revision(self, revision: str) -> Workload | None:
        return next((each for each in self._workloads() if each.revision == revision), None)

    def as_stored(self, fresh: Revision) -> Revision:
        """Each variant in the form that it was first rendered in, so that its pods stay."""
        workloads = [self.workload_of_revision(each.revision) or each for each in fresh.workloads]
        return fresh.model_copy(update={"workloads": workloads})

    def resolution(
        self, artifact_key: str, digest: str | None, *, with_contents: bool = False
    ) -> ResolvedArtifact | None:
        """The latest one for this key, and for this digest if one is given."""
        for workload in self._workloads():
            if with_contents and workload.contents is None:
                continue
            if workload.artifact_key == artifact_key and digest in (None, workload.digest):
                return workload.resolved
        return None

    def _workloads(self) -> Iterator[Workload]:
        for _, revision in self._newest_first:
            yield from revision.workloads
        yield from filter(None, (each.workload for each in self._observed.deployments))

    def to_keep(self, desired: Revision | None, in_use: list[Revision]) -> list[Json]:
        """The ControllerRevisions to keep, with the desired revision's as the newest."""
        model = self._observed.model
        running = {deployment.name for deployment in self._observed.deployments}
        running |= {workload.name for revision in in_use for workload in revision.workloads}
        # One that a later release wrote is not ours to judge.
        kept = {each.name: each for each in self._unreadable}
        for age, (existing, revision) in enumerate(self._newest_first):
            if age < _HISTORY_LIMIT or all(each.name in running for each in revision.workloads):
                kept[existing.name] = existing

        # One that was read back from its Deployment lacks the declared fields.
        others = [each for each in in_use if not desired or each.workloads != desired.workloads]
        for revision in [*others, *filter(None, [desired])]:
            name = controller_revision_name(model, revision)
            stored = kept.get(name)
            newest = max((each.revision for each in kept.values()), default=0)
            if stored is None:
                kept[name] = ControllerRevision(name, newest + 1, revision.to_json())
            elif revision is desired and stored.revision < newest:
                kept[name] = ControllerRevision(name, newest + 1, stored.data)
        return [controller_revision(model, r.name, r.data, r.revision) for r in kept.values()]


@dataclass(frozen=True)
class Desired:
    # None while an artifact is being resolved, or the spec is at fault. A condition says which.
    revision: Revision | None
    conditions: list[Proposal]
    variants: list[Variant] = field(default_factory=list)
    # A Job has just fetched the preferred artifact. Otherwise only its digest is known.
    is_fetched: bool = False
    # The last request of a person. The rollout answers one to promote or to abort.
    request: RequestStatus | None = None
    # The rollback by hand that has put the revision in place of the spec's.
    hold: RollbackHold | None = None
    # A rollback by hand was accepted in this very reconcile, and brings these aliases.
    starts_rollback: bool = False
    key_aliases: dict[str, str] = field(default_factory=dict)


def last_restart(model: InferenceModel) -> str | None:
    # A GitOps tool may remove the annotation. That must not bring the old bytes back.
    asked = stamp_in(model.metadata.annotations, RESTART_ANNOTATION)
    return asked or model.status.rollout.restarted_at


def desired_revision(context: Context, history: History, jobs: Jobs) -> Desired:
    try:
        variants = variants_of(context.model, context.observed.classes)
        for variant in variants:
            check_variant(variant, context.settings)
        if membership := context.model.spec.pool:
            if (view := context.observed.pools.views.get(membership.name)) is None:
                return Desired(None, [_unresolved(None)], variants)
            check_fits_pool(context.model.spec, view.pool.spec)
    except Failure as failure:
        return Desired(None, [_unresolved(Cause(failure.reason, failure.message))])

    results = [_resolve(variant, context, history, jobs) for variant in variants]
    resolutions = [result.resolved for result in results if result.resolved]
    if len(resolutions) < len(variants):
        problems = (each.problem for each in results if not each.resolved)
        return Desired(None, [_unresolved(next(filter(None, problems), None))], variants)

    try:
        restarted_at = last_restart(context.model)
        fresh = render_revision(variants, resolutions, restarted_at, context.settings)
    except Failure as failure:
        # An edit conflicts with bytes that are known.
        return Desired(None, [_unresolved(Cause(failure.reason, failure.message))])
    # A stored form wins. But one that never served takes up a corrected class or image.
    revision = fresh if _has_never_served(context) else history.as_stored(fresh)
    conditions = []
    if [each.name for each in revision.workloads] != [each.name for each in fresh.workloads]:
        message = "A newer runtime or class setting is available. `npuserve restart` takes it up."
        cause = Cause(Reason.NEWER_RUNTIME, message)
        conditions.append(Proposal(ConditionType.RUNTIME_UPDATE_AVAILABLE, cause))
    if problem := next((each.problem for each in results if each.problem), None):
        # The known bytes serve on.
        cause = Cause(problem.reason, f"Cannot look for new bytes: {problem.message}")
        conditions.append(Proposal(ConditionType.ARTIFACT_POLLED, cause, is_true=False))
    return Desired(revision, conditions, variants, results[0].is_fetched)


def _unresolved(problem: Cause | None) -> Proposal:
    if problem:
        return Proposal(ConditionType.STALLED, problem, rank=Rank.SPEC)
    cause = Cause(Reason.RESOLVING_ARTIFACT, "Fetching the artifact to learn its digest.")
    return Proposal(ConditionType.RECONCILING, cause, rank=Rank.RESOLVING)


def _has_never_served(context: Context) -> bool:
    if context.model.status.rollout.last_good is not None:
        return False
    running = {deployment.name for deployment in context.observed.deployments}
    return not any(pod.ready_since and pod.parent in running for pod in context.observed.pods)


def _resolve(variant: Variant, context: Context, history: History, jobs: Jobs) -> JobResult:
    model, pinned = context.model, variant.artifact.digest
    if variant.pool_spec:
        return JobResult(ResolvedArtifact(""))
    key = artifact_key(variant, last_restart(model))
    # An engine's command line and limits depend on what the artifact holds.
    is_engine = variant.runtime.is_engine
    known = history.resolution(key, pinned, with_contents=is_engine)
    if known is None and pinned and model.status.rollout.last_good is None and not is_engine:
        # No replica is at stake, and the pod verifies the bytes itself.
        return JobResult(ResolvedArtifact(pinned))
    interval = _poll_interval(variant, context)
    if known and interval is None:
        return JobResult(known)

    identity = [key, pinned, job_inputs(variant, context.settings)]
    # Another runtime's poll may have found the bytes unchanged, and looked into none.
    identity += ["contents"] if is_engine else []
    name = names.child_name(model.metadata.name, identity, "resolve")
    if membership := model.spec.pool:
        result = jobs.look_up(membership.name, name, member_request(variant.artifact, None, known))
    else:
        nodes = cache_nodes(variant, context)
        job = artifact_job(name, variant, context.settings, previous=known, preferred_nodes=nodes)
        result = jobs.run(name, job)
    is_same = known and result.resolved and known.digest == result.resolved.digest
    if not is_same and (found := result.resolved):
        if (misfit := _misfit(variant, found, context)) is None:
            return result
        result = jobs.refuse(name, misfit, result)
    polled_at = result.completed_at
    if interval and polled_at and context.due_or_requeue(interval, since=polled_at):
        # The next plan finds no Job, and starts the next poll.
        jobs.discard(name)
    return JobResult(known, result.problem)


def _misfit(variant: Variant, resolved: ResolvedArtifact, context: Context) -> Cause | None:
    if not variant.runtime.is_engine:
        return None
    try:
        check_variant(with_contents(variant, resolved), context.settings)
    except Failure as failure:
        again = f" After a change to the artifact's files, run {context.command('restart')}."
        return Cause(failure.reason, failure.message + again)
    return None


def _poll_interval(variant: Variant, context: Context) -> float | None:
    if variant.artifact.digest:
        return None
    failing = [pod for pod in context.observed.pods if pod.fault and pod.fault.is_fatal]
    if context.model.status.cards.has_given_up and _has_never_served(context):
        return _SLOW_REPAIR_POLL_SECONDS
    if failing and _has_never_served(context):
        age = (context.now - min(pod.created_at for pod in failing)).total_seconds()
        return _REPAIR_POLL_SECONDS if age < _EAGER_REPAIR_SECONDS else _SLOW_REPAIR_POLL_SECONDS
    declared = variant.artifact.poll_interval
    return (parse_duration(declared) or None) if declared else None
