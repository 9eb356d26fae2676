"""What applying a manifest does to a model that a pool runs, or is to run."""

from collections.abc import Mapping

from npuserve.api.model import InferenceModel
from npuserve.api.pool import PoolSpec
from npuserve.cli.commands.plan.simulation import Outcome, PlannedRollout
from npuserve.cli.terminal import counted
from npuserve.render.member import check_fits_pool
from npuserve_runtime.contract.failure import Failure, Reason

# Of one namespace, by name, as they are once the manifests are applied.
PoolSpecs = Mapping[str, PoolSpec]


def serving_pool(model: InferenceModel) -> str | None:
    """The pool that answers for it now."""
    hosted = model.status.pool
    return hosted.name if hosted and any(each.has_passed for each in hosted.revisions) else None


def check_pool_takes(model: InferenceModel, pools: PoolSpecs) -> None:
    """Raises Failure as the operator would."""
    if membership := model.spec.pool:
        if membership.name not in pools:
            message = f"There is no ModelPool {membership.name} in the namespace or the manifests."
            raise Failure(Reason.POOL_NOT_FOUND, message)
        check_fits_pool(model.spec, pools[membership.name])


def describe_member(rollout: PlannedRollout, pool: str, serves_in: str | None) -> str:
    if rollout.running:
        when = f" once the pool {pool} serves it" if rollout.replicas else ""
        verb = "stops" if rollout.running == 1 else "stop"
        return f"{counted(rollout.running, 'pod')} of its own {verb}{when}. No pod restarts."
    if serves_in not in (None, pool):
        return f"It moves from the pool {serves_in} to the pool {pool}. No pod restarts."
    return "No pod restarts."


def member_outcome(
    rollout: PlannedRollout, pool: str, spec: PoolSpec | None, *, serves: bool, is_new: bool
) -> Outcome:
    """`spec` is None if the pool cannot be read. `is_new` says that another revision must load."""
    if not rollout.replicas:
        return Outcome("Downtime", "It is unloaded, and nothing answers.") if serves else _NO_CHANGE
    if serves and not is_new:
        return _NO_CHANGE
    if spec and (spec.suspend or not (spec.autoscaling or spec.replicas)):
        return Outcome("Blocked", f"The pool {pool} runs no replica, so the revision cannot load.")
    size = " Whether it fits the pool's memory shows when it loads."
    size = size if spec and spec.capacity.memory else ""
    if not serves:
        return Outcome("Fits", f"No card is needed: it loads in the pool {pool}.{size}")
    return Outcome(
        "Surge",
        f"No card is needed: the new revision loads in the pool {pool} while the old one serves."
        f" No downtime.{size}",
    )


_NO_CHANGE = Outcome("NoChange", None)
