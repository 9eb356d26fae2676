"""Judges a new revision while it replaces the last good one: its pods, canary and deadline."""

from dataclasses import dataclass

from npuserve.api.status import MAX_REJECTIONS, Rejection, RolloutStatus
from npuserve.plan.context import Context
from npuserve.plan.diagnosis import failing_pod_problem, placement_problem
from npuserve.plan.observed import Problem
from npuserve.plan.revisions.desired import Wanted
from npuserve.plan.revisions.history import History
from npuserve.plan.revisions.jobs import Jobs
from npuserve.plan.revisions.prefetch import Preparation, prepare
from npuserve.plan.rollout.canary import Verdict, judge_canary
from npuserve.plan.rollout.groups import Group, group_of, total_ready
from npuserve.plan.rollout.replicas import Situation, Step, next_step, notes_after
from npuserve.render.revision import Revision
from npuserve_runtime.contract.durations import parse_duration
from npuserve_runtime.contract.reasons import Reason


@dataclass(frozen=True)
class Progress:
    step: Step
    notes: RolloutStatus
    # The revision has become the last good one.
    is_promoted: bool = False


class Update:
    """One step from the last good revision toward a new one."""

    def __init__(
        self,
        revision: Revision,
        last_good: Revision,
        target: list[Group],
        old: list[Group],
        replicas: int,
        preparation: Preparation,
        context: Context,
    ) -> None:
        self._revision, self._last_good = revision, last_good
        self._target, self._old, self._replicas = target, old, replicas
        self._preparation, self._context = preparation, context
        self._policy = context.model.spec.rollout
        self._notes = context.model.status.rollout
        # What the notes say of another target does not count for this one.
        is_under_way = self._notes.target == revision.name
        self._so_far = self._notes if is_under_way else RolloutStatus()
        if self._so_far.proven_on_fallback and target[0].ready:
            # The preferred variant is another binary, and gets a canary of its own.
            unproven = {"proven": False, "proven_on_fallback": False}
            self._so_far = self._so_far.model_copy(update=unproven)
        shared = {workload.name for workload in last_good.workloads}
        self._new = [group for group in target if group.workload.name not in shared]
        self._changes_only_fallbacks = revision.preferred.name in shared

    def advance(self, *, is_fetched: bool) -> Progress | Problem:
        """Returns a Problem when the revision has failed."""
        verdict = self._judge()
        if failure := self._crash() or verdict.failure:
            return failure
        step = next_step(self._situation(verdict), self._context)
        if verdict.has_passed and self._is_complete(step):
            return self._promotion(step)
        if failure := self._outage_in_vain(step):
            return failure

        canary_started_at = self._so_far.canary_started_at if self._replicas else None
        if self._starts_canary(verdict, step):
            canary_started_at = self._context.clock.stamp
            self._context.clock.requeue_after(0.5)
        is_held_by_canary = canary_started_at and not (verdict.has_passed or verdict.is_blind)
        ready = total_ready(self._target)
        progress_at = self._so_far.progress_at
        if is_held_by_canary or self._is_waiting_on_others(step):
            progress_at = None
        elif progress_at is None or ready > self._so_far.peak_ready:
            progress_at = self._context.clock.stamp
        deadline = parse_duration(self._policy.deadline)
        if progress_at and self._context.clock.has_passed(deadline, since=progress_at):
            return self._missed_deadline(verdict)

        notes = notes_after(
            step,
            self._revision.name,
            self._notes,
            fetched=is_fetched,
            proven=verdict.has_passed,
            proven_on_fallback=verdict.has_passed and self._was_judged_on_fallback(),
            canary_started_at=None if verdict.has_passed else canary_started_at,
            peak_ready=max(ready, self._so_far.peak_ready),
            progress_at=progress_at,
        )
        return Progress(step, notes)

    def _promotion(self, step: Step) -> Progress:
        name = self._revision.name
        served = {workload.revision for workload in self._revision.workloads}
        rejected = [each for each in self._notes.rejected if each.revision not in served]
        notes = notes_after(step, name, self._notes, last_good=name, rejected=rejected)
        return Progress(step, notes, is_promoted=True)

    def _was_judged_on_fallback(self) -> bool:
        if self._so_far.proven:
            return self._so_far.proven_on_fallback
        return self._so_far.canary_started_at is not None and self._target[0].ready == 0

    def _crash(self) -> Problem | None:
        pods = [pod for group in self._new for pod in group.starting_pods + group.ready_pods]
        return next((pod.fault for pod in pods if pod.fault and pod.fault.is_fatal), None)

    def _judge(self) -> Verdict:
        if self._so_far.proven or self._changes_only_fallbacks:
            return Verdict(has_passed=True)
        canary, started_at = self._policy.canary, self._so_far.canary_started_at
        if canary is None:
            # A pod is ready only once it has passed its checks.
            return Verdict(has_passed=total_ready(self._new) > 0)
        if started_at is None or self._replicas == 0:
            return Verdict()
        return judge_canary(canary, started_at, self._new, self._old, self._context)

    @property
    def _trial_size(self) -> int:
        canary = self._policy.canary
        return max(1, min(canary.replicas if canary else 1, self._replicas))

    def _situation(self, verdict: Verdict) -> Situation:
        preferred = self._last_good.preferred.name
        return Situation(
            self._replicas,
            self._target,
            self._old,
            last_good=next(
                (group for group in self._old if group.workload.name == preferred), None
            ),
            trial_size=None if verdict.has_passed else self._trial_size,
            is_trusted=False,
            may_stop_ready=self._preparation.is_prefetched,
            may_swap=self._preparation.is_checked,
        )

    def _starts_canary(self, verdict: Verdict, step: Step) -> bool:
        if verdict.has_passed or self._policy.canary is None or self._so_far.canary_started_at:
            return False
        can_grow = step.obstacle is None and total_ready(self._old) > 0
        return total_ready(self._new) >= (self._trial_size if can_grow else 1)

    def _is_complete(self, step: Step) -> bool:
        """Once the old replicas are gone, new ones that only lack a card do not hold it up."""
        is_moving = step.handover or any(group.starting for group in self._new)
        is_unjudged = not self._changes_only_fallbacks and (
            total_ready(self._new) == 0 or any(step.counts[g] > g.replicas for g in self._new)
        )
        return not (self._old or is_moving or is_unjudged)

    def _is_waiting_on_others(self, step: Step) -> bool:
        """The deadline is for the revision's own faults, not for a full cluster or no demand."""
        is_whole = total_ready(self._target + self._old) >= min(
            step.ready_before_swap, self._replicas
        )
        is_blocked = step.obstacle is not None and not any(group.starting for group in self._target)
        has_no_hardware = (
            is_whole
            and self._target[-1].waiting > 0
            and not any(group.placed for group in self._target + self._old)
        )
        return (
            self._replicas == 0 or step.is_yielding or (is_blocked and is_whole) or has_no_hardware
        )

    def _outage_in_vain(self, step: Step) -> Problem | None:
        """The last replica stopped and still there is no room, so waiting only adds downtime."""
        handover = self._notes.handover
        has_expired = handover and handover.freed_at and step.handover is None
        has_nothing = not any(group.placed for group in self._target + self._old)
        if not (has_expired and has_nothing and self._notes.ready_before_swap and self._replicas):
            return None
        return Problem(
            Reason.INSUFFICIENT_CAPACITY,
            "The old replica stopped, and the new one still found no room: it needs more than was"
            " freed, or another workload took the cards.",
        )

    def _missed_deadline(self, verdict: Verdict) -> Problem:
        message = f"No further replica became ready within the deadline of {self._policy.deadline}."
        if verdict.is_blind:
            message = "The operator could not read the canary's metrics from its pods."
        causes = [self._preparation.fetch_problem]
        for group in self._target:
            causes += [
                failing_pod_problem(group, self._context),
                placement_problem(group, self._context),
            ]
        cause = next(filter(None, causes), None)
        return Problem(Reason.DEADLINE_EXCEEDED, f"{message} {cause.message}" if cause else message)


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
