"""Works out which revision the spec asks for, resolving its artifacts on the way."""

from dataclasses import dataclass, field

from npuserve.api import RESTART_ANNOTATION
from npuserve.api.artifact import ResolvedArtifact
from npuserve.api.metadata import stamp_in
from npuserve.api.model import InferenceModel
from npuserve.plan.capacity.fit import nodes_with_pool
from npuserve.plan.context import Context
from npuserve.plan.observed import Problem
from npuserve.plan.revisions.history import History
from npuserve.plan.revisions.jobs import Jobs, Outcome
from npuserve.render import names
from npuserve.render.job import artifact_job, job_inputs
from npuserve.render.revision import Revision, artifact_key, check_variant, render_revision
from npuserve.render.variants import Variant, variants_of
from npuserve_runtime.contract.durations import parse_duration
from npuserve_runtime.contract.failure import Failure

# While a model has never served and its bytes are at fault, look this often for corrected ones.
_REPAIR_POLL_SECONDS = 20
# Each look costs a pod, so one that nobody has corrected for a while is looked at less.
_EAGER_REPAIR_SECONDS = 600
_SLOW_REPAIR_POLL_SECONDS = 120
_PREFERRED_NODES = 8


@dataclass(frozen=True)
class Wanted:
    """With neither a revision nor a problem, an artifact is still being resolved."""

    revision: Revision | None = None
    problem: Problem | None = None
    variants: list[Variant] = field(default_factory=list)
    # Why looking for new bytes fails, while the known ones serve on.
    poll_problem: Problem | None = None
    # Rendering the revision afresh would give other pods than the stored form does.
    is_outdated: bool = False
    # A Job has just fetched the preferred artifact. Otherwise only its digest is known.
    is_fetched: bool = False


def last_restart(model: InferenceModel) -> str | None:
    # A GitOps tool may remove the annotation. That must not bring the old bytes back.
    asked = stamp_in(model.metadata.annotations, RESTART_ANNOTATION)
    return asked or model.status.rollout.restarted_at


def wanted_revision(context: Context, history: History, jobs: Jobs) -> Wanted:
    try:
        variants = variants_of(context.model, context.observed.classes)
        for variant in variants:
            check_variant(variant, context.settings)
    except Failure as failure:
        return Wanted(problem=Problem(failure.reason, failure.message))

    outcomes = [_resolve(variant, context, history, jobs) for variant in variants]
    resolutions = [outcome.resolved for outcome in outcomes if outcome.resolved]
    if len(resolutions) < len(variants):
        problems = (each.problem for each in outcomes if not each.resolved)
        return Wanted(problem=next(filter(None, problems), None), variants=variants)

    fresh = render_revision(variants, resolutions, last_restart(context.model), context.settings)
    revision = _as_stored(fresh, context, history)
    return Wanted(
        revision,
        variants=variants,
        poll_problem=next((each.problem for each in outcomes if each.problem), None),
        is_fetched=outcomes[0].is_fetched,
        is_outdated=_pod_forms(revision) != _pod_forms(fresh),
    )


def _pod_forms(revision: Revision) -> list[str]:
    return [workload.name for workload in revision.workloads]


def _as_stored(fresh: Revision, context: Context, history: History) -> Revision:
    """A stored form wins. But one that never served takes up a corrected class or image."""
    return fresh if _has_never_served(context) else history.as_stored(fresh)


def _has_never_served(context: Context) -> bool:
    if context.model.status.rollout.last_good is not None:
        return False
    running = {deployment.name for deployment in context.observed.deployments}
    return not any(pod.ready_since and pod.parent in running for pod in context.observed.pods)


def _resolve(variant: Variant, context: Context, history: History, jobs: Jobs) -> Outcome:
    model, pinned = context.model, variant.artifact.digest
    key = artifact_key(variant, last_restart(model))
    known = history.resolution(key, pinned)
    if known is None and pinned and model.status.rollout.last_good is None:
        # No replica is at stake, and the pod verifies the bytes itself.
        return Outcome(ResolvedArtifact(pinned))
    interval = _poll_interval(variant, context)
    if known and interval is None:
        return Outcome(known)

    name = names.child_name(
        model.metadata.name, [key, pinned, job_inputs(variant, context.settings)], "resolve"
    )
    outcome = jobs.run(
        name,
        lambda: artifact_job(
            name,
            variant,
            context.settings,
            expected=ResolvedArtifact(pinned) if pinned else None,
            previous=known,
            preferred_nodes=_cache_nodes(variant, context),
        ),
    )
    is_stored = (
        known is not None
        and outcome.resolved is not None
        and known.digest == outcome.resolved.digest
    )
    if (
        is_stored
        and interval
        and outcome.completed_at
        and context.clock.has_passed(interval, since=outcome.completed_at)
    ):
        # The next plan finds no Job, and starts the next poll.
        jobs.discard(name)
    resolved = known if is_stored else outcome.resolved or known
    return Outcome(resolved, outcome.problem, is_fetched=outcome.is_fetched and not is_stored)


def _poll_interval(variant: Variant, context: Context) -> float | None:
    if variant.artifact.digest:
        return None
    failing = [pod for pod in context.observed.pods if pod.fault and pod.fault.is_fatal]
    if failing and _has_never_served(context):
        age = (context.clock.now - min(pod.created_at for pod in failing)).total_seconds()
        return _REPAIR_POLL_SECONDS if age < _EAGER_REPAIR_SECONDS else _SLOW_REPAIR_POLL_SECONDS
    declared = variant.artifact.poll_interval
    return (parse_duration(declared) or None) if declared else None


def _cache_nodes(variant: Variant, context: Context) -> list[str]:
    """The Job fills its node's cache, which helps most on a node that can run the model."""
    pool = variant.accelerator_class.resource_name
    if not (context.settings.node_cache and pool):
        return []
    nodes = nodes_with_pool(pool, context.observed.nodes)
    return sorted(node.name for node in nodes)[:_PREFERRED_NODES]
