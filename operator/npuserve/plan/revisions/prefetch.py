"""What is done before an update stops an old replica."""

import dataclasses
from dataclasses import dataclass

from pydantic import ValidationError

from npuserve.api.artifact import Artifact
from npuserve.plan.capacity.fit import fits
from npuserve.plan.context import Context
from npuserve.plan.observed import Problem
from npuserve.plan.revisions.jobs import Jobs, Outcome
from npuserve.plan.rollout.groups import Group, total_ready
from npuserve.render import names
from npuserve.render.job import artifact_job, job_inputs
from npuserve.render.revision import Workload
from npuserve.render.variants import Variant
from npuserve_runtime.contract.reasons import Reason

_BYTES_ARE_GONE = (Reason.DIGEST_MISMATCH, Reason.ARTIFACT_NOT_FOUND)


@dataclass(frozen=True)
class Preparation:
    # The new bytes are in the cache of each node that has an old replica.
    is_prefetched: bool = True
    # The new bytes can be fetched, and it is known whether the old ones can.
    is_checked: bool = True
    fetch_problem: Problem | None = None
    # Why the last good revision's bytes cannot be fetched again.
    rollback_problem: Problem | None = None


def prepare(
    new: Workload,
    last_good: Workload,
    old: list[Group],
    variant: Variant,
    context: Context,
    jobs: Jobs,
    *,
    is_fetched: bool,
) -> Preparation:
    if new.name == last_good.name:
        return Preparation()
    prefetches = [
        _fetch(new, "prefetch", node, variant, context, jobs)
        for node in _nodes_to_fill(new, old, context)
    ]
    fetches = list(prefetches)
    if total_ready(old) and not (is_fetched or prefetches):
        # The digest is an earlier revision's, and its bytes may have gone since.
        fetches.append(_fetch(new, "verify", None, variant, context, jobs))
    recheck = Outcome(last_good.resolved)
    if (new.artifact_key, new.digest) != (last_good.artifact_key, last_good.digest):
        recheck = _fetch(last_good, "recheck", None, variant, context, jobs)
    return Preparation(
        is_prefetched=all(each.resolved for each in prefetches),
        is_checked=all(each.resolved for each in fetches)
        and bool(recheck.resolved or recheck.problem),
        fetch_problem=next((each.problem for each in fetches if each.problem), None),
        rollback_problem=recheck.problem,
    )


def _nodes_to_fill(new: Workload, old: list[Group], context: Context) -> list[str]:
    if not context.settings.node_cache:
        return []
    in_use = {pod.node for group in old for pod in group.ready_pods}
    nodes = context.observed.nodes.values()
    return sorted(node.name for node in nodes if node.name in in_use and fits(new, node))


def _fetch(
    workload: Workload,
    purpose: str,
    node: str | None,
    variant: Variant,
    context: Context,
    jobs: Jobs,
) -> Outcome:
    """Fetches a stored workload's bytes under the pod settings of `variant`."""
    try:
        source = dataclasses.replace(variant, artifact=Artifact.from_json(workload.artifact))
    except ValidationError:
        return Outcome(
            problem=Problem(Reason.UNREADABLE_REVISION, "A newer operator stored its artifact.")
        )
    identity = [workload.name, node, job_inputs(variant, context.settings)]
    name = names.child_name(context.model.metadata.name, identity, purpose)
    return jobs.run(
        name,
        lambda: artifact_job(
            name, source, context.settings, expected=workload.resolved, on_node=node
        ),
        final_reasons=_BYTES_ARE_GONE if purpose == "recheck" else (),
    )
