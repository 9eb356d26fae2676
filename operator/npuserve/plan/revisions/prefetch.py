"""The Jobs that fetch both revisions' bytes before an update stops an old replica."""

from dataclasses import dataclass, replace

from pydantic import ValidationError

from npuserve.api.artifact import Artifact
from npuserve.plan.capacity.fit import fits
from npuserve.plan.conditions import Cause, ConditionType, Proposal
from npuserve.plan.context import Context
from npuserve.plan.revisions.jobs import JobResult, Jobs
from npuserve.plan.rollout.groups import Group, total_ready
from npuserve.render import names
from npuserve.render.job import artifact_job, job_inputs
from npuserve.render.revision import Workload
from npuserve.render.variants import Variant
from npuserve_runtime.contract.reasons import Reason

_BYTES_ARE_GONE = (Reason.DIGEST_MISMATCH, Reason.ARTIFACT_NOT_FOUND)


@dataclass(frozen=True)
class Prefetch:
    # A Job has fetched the new bytes since this update began.
    is_fetched: bool = False
    # They are in the cache of each node that has an old replica, so that old replicas may stop.
    is_cached: bool = True
    # Also, they can be fetched, and it is known whether a rollback could fetch the old ones.
    allows_swap: bool = True
    fetch_problem: Cause | None = None
    conditions: tuple[Proposal, ...] = ()


def prefetch(
    new: Workload,
    last_good: Workload,
    old: list[Group],
    variants: list[Variant],
    context: Context,
    jobs: Jobs,
    *,
    is_fetched: bool,
) -> Prefetch:
    """Fetches both revisions' bytes before an update stops an old replica."""
    if not variants:
        # While the spec is unreadable nothing can be fetched, so no replica is swapped.
        return Prefetch(is_fetched, allows_swap=False)
    if new.name == last_good.name:
        return Prefetch(is_fetched)

    def fetch(workload: Workload, purpose: str, node: str | None = None) -> JobResult:
        """Fetches a stored workload's bytes under the pod settings of today's spec."""
        try:
            source = replace(variants[0], artifact=Artifact.from_json(workload.artifact))
        except ValidationError:
            problem = Cause(Reason.UNREADABLE_REVISION, "A newer operator stored its artifact.")
            return JobResult(problem=problem)
        settings, expected = context.settings, workload.resolved
        identity = [workload.name, node, job_inputs(variants[0], settings)]
        name = names.child_name(context.model.metadata.name, identity, purpose)
        return jobs.run(
            name,
            lambda: artifact_job(name, source, settings, expected=expected, on_node=node),
            final_reasons=_BYTES_ARE_GONE if purpose == "recheck" else (),
        )

    on_nodes = [fetch(new, "prefetch", node) for node in _nodes_to_fill(new, old, context)]
    fetches = list(on_nodes)
    if total_ready(old) and not (is_fetched or on_nodes):
        # The digest is an earlier revision's, and its bytes may have gone since.
        fetches.append(fetch(new, "verify"))
    recheck = JobResult(last_good.resolved)
    if (new.artifact_key, new.digest) != (last_good.artifact_key, last_good.digest):
        recheck = fetch(last_good, "recheck")
    is_rechecked = bool(recheck.resolved or recheck.problem)
    return Prefetch(
        is_fetched,
        is_cached=all(each.resolved for each in on_nodes),
        allows_swap=is_rechecked and all(each.resolved for each in fetches),
        fetch_problem=next((each.problem for each in fetches if each.problem), None),
        conditions=(_rollback_impossible(recheck.problem),) if recheck.problem else (),
    )


def _rollback_impossible(problem: Cause) -> Proposal:
    message = (
        "The last good revision's bytes cannot be fetched now, so a rollback could not"
        f" restore replaced replicas. {problem.message}"
    )
    return Proposal(ConditionType.ROLLBACK_POSSIBLE, Cause(problem.reason, message), is_true=False)


def _nodes_to_fill(new: Workload, old: list[Group], context: Context) -> list[str]:
    if not context.settings.node_cache:
        return []
    in_use = {pod.node for group in old for pod in group.ready_pods}
    nodes = context.observed.nodes.values()
    return sorted(node.name for node in nodes if node.name in in_use and fits(new, node))
