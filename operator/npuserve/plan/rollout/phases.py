"""Chooses the revision to move to: the wanted one, or the last good one if that has failed."""

from dataclasses import dataclass

from npuserve.api.status import MAX_REJECTIONS, Rejection, RolloutStatus
from npuserve.plan.context import Context
from npuserve.plan.revisions.desired import Wanted
from npuserve.plan.revisions.history import History
from npuserve.plan.revisions.jobs import Jobs
from npuserve.plan.revisions.prefetch import Preparation, prepare
from npuserve.plan.rollout.groups import Group, group_of, total_ready
from npuserve.plan.rollout.replicas import Situation, Step, next_step, notes_after
from npuserve.plan.rollout.update import Progress, Update
from npuserve.render.revision import Revision


@dataclass(frozen=True)
class Rollout:
    """Where the rollout stands after this step."""

    revision: Revision
    last_good: Revision | None
    target: list[Group]
    old: list[Group]
    step: Step
    notes: RolloutStatus
    preparation: Preparation


def advance(
    wanted: Wanted, replicas: int, context: Context, history: History, jobs: Jobs
) -> Rollout | None:
    """None until there is a first revision."""
    notes = context.model.status.rollout
    last_good = history.revision(notes.last_good)
    # While the spec cannot be resolved, what was under way goes on.
    revision = wanted.revision or history.revision(notes.target) or last_good
    if revision is None:
        return None
    if last_good is None or revision.name == last_good.name:
        return _settle(revision, last_good, replicas, notes, context, history, Preparation())

    target, old = _groups(revision, context, history)
    is_rejected = any(rejection.revision == revision.name for rejection in notes.rejected)
    is_fetched = wanted.is_fetched or (notes.target == revision.name and notes.fetched)
    # While the spec is unreadable nothing can be fetched, so no replica is swapped.
    preparation = Preparation(is_checked=False)
    if wanted.variants:
        preparation = prepare(
            revision.preferred,
            last_good.preferred,
            [] if is_rejected else old,
            wanted.variants[0],
            context,
            jobs,
            is_fetched=is_fetched,
        )
    if not is_rejected:
        update = Update(revision, last_good, target, old, replicas, preparation, context)
        outcome = update.advance(is_fetched=is_fetched)
        if isinstance(outcome, Progress):
            if outcome.is_promoted:
                last_good, preparation = revision, Preparation()
            return Rollout(
                revision, last_good, target, old, outcome.step, outcome.notes, preparation
            )
        rejection = Rejection(
            revision=revision.name, reason=outcome.reason, message=outcome.message
        )
        notes = notes.model_copy(
            update={"rejected": [*notes.rejected, rejection][-MAX_REJECTIONS:]}
        )
    return _settle(last_good, last_good, replicas, notes, context, history, preparation)


def _groups(
    revision: Revision, context: Context, history: History
) -> tuple[list[Group], list[Group]]:
    ours = {workload.name for workload in revision.workloads}
    others = sorted({deployment.name for deployment in context.observed.deployments} - ours)
    old = [group_of(each, context) for each in map(history.workload_named, others) if each]
    target = [group_of(workload, context) for workload in revision.workloads]
    return target, [group for group in old if group.replicas or group.leaving]


def _settle(
    revision: Revision,
    last_good: Revision | None,
    replicas: int,
    notes: RolloutStatus,
    context: Context,
    history: History,
    preparation: Preparation,
) -> Rollout:
    """Moves to a revision that is not judged, since there is nothing better to go back to."""
    target, old = _groups(revision, context, history)
    step = next_step(
        Situation(replicas, target, old, None, trial_size=None, is_trusted=True), context
    )
    if total_ready(target):
        last_good = revision
    notes = notes_after(step, revision.name, notes, last_good=last_good and last_good.name)
    return Rollout(revision, last_good, target, old, step, notes, preparation)
