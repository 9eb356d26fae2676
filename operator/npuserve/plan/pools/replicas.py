"""Shows a member's revisions to the rollout as Deployments of one pod each.

That pod is ready once every pod of the pool has loaded the revision and passed its checks. So
verifying, rolling back and moving between a pool and pods of its own need no rules of their own.
"""

from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime

from npuserve.api.membership import HostedFault, HostedRevision
from npuserve.api.model import InferenceModel
from npuserve.api.pool import pool_key
from npuserve.api.status import MAX_MESSAGE
from npuserve.plan.conditions import Cause
from npuserve.plan.observed import Deployment, Observed, Pod
from npuserve.plan.pools.view import Pools, PoolView
from npuserve.render.member import NO_POD
from npuserve.render.revision import Workload
from npuserve.terminal_codes import without_terminal_codes
from npuserve_runtime.contract.failure import Reason
from npuserve_runtime.contract.pool import Fault


def with_hosted_revisions(observed: Observed, now: datetime) -> Observed:
    model, views = observed.model, observed.pools.views
    if not (model.spec.pool or model.status.pool):
        return observed
    stored = model.status.pool
    revisions = [_judged(each, views.get(each.pool)) for each in stored.revisions] if stored else []
    pods = [_pod(each, views.get(each.pool), now) for each in revisions]
    deployments = [Deployment(each.name, int(each.is_wanted), "", NO_POD) for each in revisions]
    if stored:
        judged = stored.model_copy(update={"revisions": revisions})
        model = model.model_copy(
            update={"status": model.status.model_copy(update={"pool": judged})}
        )
    return replace(
        observed,
        model=_with_effective_spec(model, observed.pools),
        deployments=[*observed.deployments, *deployments],
        pods=[*observed.pods, *filter(None, pods)],
    )


def _with_effective_spec(model: InferenceModel, pools: Pools) -> InferenceModel:
    spec = model.spec
    if spec.pool is None and model.status.pool and model.status.pool.name:
        # The Service leads to the pool until the move is over, so a canary would get no request.
        update: dict[str, object] = {"rollout": spec.rollout.model_copy(update={"canary": None})}
    elif spec.pool and spec.routing is None and (view := pools.views.get(spec.pool.name)):
        update = {"routing": view.pool.spec.routing}
    else:
        return model
    return model.model_copy(update={"spec": spec.model_copy(update=update)})


def _judged(stored: HostedRevision, view: PoolView | None) -> HostedRevision:
    """What cannot be read now stands as it was, so a restart of the operator changes nothing."""
    reports = [each.report for each in view.ready] if view else []
    known = [each for each in reports if each]
    faults = [each.faults[stored.name] for each in known if stored.name in each.faults]
    fault = as_stored(max(faults, key=_gravity)) if faults else None
    is_unknown = not known or len(known) < len(reports)
    if stored.fault and (is_barred_everywhere(stored) or (is_unknown and fault is None)):
        fault = stored.fault
    has_passed = not is_unknown and all(stored.name in each.passed for each in known)
    return stored.model_copy(update={"has_passed": stored.has_passed or has_passed, "fault": fault})


def is_barred_everywhere(revision: HostedRevision) -> bool:
    """One that has served is kept out only of the pod that it took down, whose card may be bad."""
    return bool(revision.fault and revision.fault.is_barred and not revision.has_passed)


def _gravity(fault: Fault) -> tuple[bool, bool, str]:
    return fault.is_barred, fault.is_fatal, fault.message


def as_stored(fault: Fault) -> HostedFault:
    """The pod is the tenant's, and may say anything."""
    is_word = fault.reason.isascii() and fault.reason.isalpha() and len(fault.reason) <= 64
    return HostedFault(
        reason=fault.reason if is_word else Reason.MODEL_LOAD_FAILED.value,
        message=without_terminal_codes(fault.message)[-MAX_MESSAGE:],
        is_fatal=fault.is_fatal,
        is_barred=fault.is_barred,
    )


def serving_count(revision: HostedRevision, view: PoolView | None) -> int:
    """How many of the pool's pods serve it."""
    if view is None or not revision.has_passed:
        return 0
    return sum(
        revision.name in each.report.passed if each.report else revision.fault is None
        for each in view.ready
    )


def cause_of(fault: HostedFault) -> Cause:
    return Cause(Reason(fault.reason), fault.message, fault.is_fatal)


def _pod(revision: HostedRevision, view: PoolView | None, now: datetime) -> Pod | None:
    name, ready = revision.name, view.ready if view else []
    pod = Pod(name, name, revision.since, name, node=pool_key(revision.pool), has_started=True)
    if not revision.is_wanted:
        serves_on = any(each.report is None or each.report.serving == name for each in ready)
        return replace(pod, deletion_timestamp=now) if serves_on else None
    if not ready:
        return replace(pod, node=None, unschedulable="Its pool has no ready replica.")
    return replace(
        pod,
        ready_since=revision.since if serving_count(revision, view) else None,
        fault=cause_of(revision.fault) if revision.fault else None,
    )


def pods_to_read(workloads: Sequence[Workload], pools: Pools) -> list[Pod]:
    """The pool's pods, each as a pod of the revision that answers there."""
    hosted = {each.name: each.hosting.pool for each in workloads if each.hosting}
    return [
        replace(each.pod, parent=each.report.serving)
        for name, view in pools.views.items()
        for each in view.ready
        if each.report and each.report.serving and hosted.get(each.report.serving) == name
    ]
