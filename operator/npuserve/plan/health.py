"""Says from the replicas' metrics whether a model answers well, and its load is even.

Each condition is raised once, and then stands as it was written until there is evidence against
it. So a reading causes no write, and a restart of the operator loses nothing.
"""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from datetime import timedelta

from npuserve.plan.conditions import Cause, ConditionType, Proposal
from npuserve.plan.context import Context
from npuserve.plan.rollout.groups import Group
from npuserve.plan.rollout.state import Step
from npuserve.plan.signals import Round, Tally
from npuserve.render.revision import preferred_part
from npuserve_runtime.contract.failure import Reason

# The window reaches further back while it holds fewer answers than this.
_ERROR_WINDOW = timedelta(minutes=2)
_ENOUGH_ANSWERS = 20
_FEWEST_ERRORS = 5
# Between these two shares of errors, what the status says stands.
_FAILING_SHARE = 0.5
_SOUND_SHARE = 0.25

_BALANCE_WINDOW = timedelta(minutes=5)
# With fewer for each replica, chance alone makes the shares differ.
_FEWEST_REQUESTS = 50
# Below both of these on the busiest replica, no caller gains from a better spread.
_BUSY_SHARE = 0.1
_BUSY_REQUESTS_PER_SECOND = 10
# The busiest replica's requests over the idlest one's. Between the two, the status stands.
_UNEVEN_RATIO = 2.5
_EVEN_RATIO = 1.5
_LISTED_SHARES = 8


@dataclass(frozen=True)
class Health:
    conditions: list[Proposal] = field(default_factory=list)
    needs_readings: bool = False


@dataclass(frozen=True)
class Evidence:
    """With no problem, it may also be too little to tell."""

    problem: Cause | None = None
    is_well: bool = False


def judge_health(step: Step | None, context: Context) -> Health:
    if step is None:
        return Health()
    rollout, spec, load = step.rollout, context.model.spec, context.observed.load
    groups = [group for group in rollout.groups if group.replicas or group in rollout.target]
    needs_readings = any(group.pods_on_nodes and group.workload.metrics for group in groups)
    if needs_readings and load.awaits_pods:
        # The patrol learns of them in the next reconcile, and asks for any later ones itself.
        context.requeue_after(1)
    if spec.suspend or not (rollout.replicas or spec.autoscaling):
        return Health([], needs_readings)

    evidence = weigh(load.rounds, {group.workload.name for group in groups})
    if spec.wants_router or rollout.replicas < 2 or rollout.old:
        del evidence[ConditionType.BALANCED]
    conditions = [
        Proposal(kind, cause, is_true=kind is ConditionType.DEGRADED)
        for kind, found in evidence.items()
        if not found.is_well and (cause := _standing(kind, groups, context) or found.problem)
    ]
    return Health(conditions, needs_readings)


def weigh(rounds: Sequence[Round], workloads: Collection[str]) -> dict[ConditionType, Evidence]:
    """What the pods of these workloads have shown of late."""
    return {
        ConditionType.DEGRADED: _errors(rounds, workloads),
        ConditionType.BALANCED: _balance(rounds, workloads),
    }


def _standing(kind: ConditionType, groups: list[Group], context: Context) -> Cause | None:
    """The stored condition, while the revision that it names still serves."""
    stored = context.model.status.condition(kind)
    subjects = tuple(_subject(group.workload.revision) for group in groups)
    if stored and any(subject in stored.message for subject in subjects):
        return Cause(Reason(stored.reason), stored.message)
    return None


def _subject(revision: str) -> str:
    return f"revision {preferred_part(revision)} "


def _errors(rounds: Sequence[Round], workloads: Collection[str]) -> Evidence:
    answers, errors = 0.0, defaultdict[str, float](float)
    for window in _windows(rounds):
        for tally in window[0].tallies:
            if tally.workload in workloads:
                answers += tally.answers
                errors[tally.revision] += tally.errors
        if answers >= _ENOUGH_ANSWERS and _length(window) >= _ERROR_WINDOW:
            break
    failed = sum(errors.values())
    if failed < _FEWEST_ERRORS or failed <= _FAILING_SHARE * answers:
        return Evidence(is_well=answers > 0 and failed <= _SOUND_SHARE * answers)
    worst = max(errors, key=errors.__getitem__)
    message = (
        f"While {_subject(worst)}served, {failed:,.0f} of {answers:,.0f} answers were server errors"
        f" {_when(window)}. A 503 from a full queue counts as one."
    )
    return Evidence(Cause(Reason.SERVER_ERRORS, message))


def _balance(rounds: Sequence[Round], workloads: Collection[str]) -> Evidence:
    window = next((each for each in _windows(rounds) if _length(each) >= _BALANCE_WINDOW), None)
    if window is None:
        return Evidence()
    seconds, verdicts = _length(window).total_seconds(), []
    # A fallback may be slower, so only the replicas of one workload are compared.
    for workload in sorted(workloads):
        totals = _totals(window, workload)
        counts = sorted((each.answers for each in totals), reverse=True)
        if len(counts) < 2 or sum(counts) < _FEWEST_REQUESTS * len(counts):
            continue
        is_busy = (
            counts[0] >= _BUSY_REQUESTS_PER_SECOND * seconds
            or max(each.seconds for each in totals) >= _BUSY_SHARE * seconds
        )
        if is_busy and counts[0] >= _UNEVEN_RATIO * counts[-1]:
            message = (
                f"The replicas of {_subject(totals[0].revision)}got {_shares(counts)} of"
                f" {sum(counts):,.0f} requests {_when(window)}. A Service spreads connections, not"
                " requests. Set routing.mode: LeastLoaded to keep every replica busy."
            )
            return Evidence(Cause(Reason.UNEVEN_LOAD, message))
        verdicts.append(counts[0] <= _EVEN_RATIO * counts[-1])
    return Evidence(is_well=bool(verdicts) and all(verdicts))


def _totals(window: Sequence[Round], workload: str) -> list[Tally]:
    """Of each pod that served throughout, which one that has just started did not."""
    by_pod = defaultdict(list)
    for each in window:
        for tally in each.tallies:
            if tally.workload == workload and tally.is_whole:
                by_pod[tally.pod].append(tally)
    return [
        tallies[0]._replace(
            answers=sum(each.answers for each in tallies),
            seconds=sum(each.seconds for each in tallies),
        )
        for tallies in by_pod.values()
        if len(tallies) == len(window)
    ]


def _shares(counts: list[float]) -> str:
    *most, least = (f"{count / sum(counts):.0%}" for count in counts)
    if len(counts) > _LISTED_SHARES:
        return f"between {most[0]} and {least} each"
    return f"{', '.join(most)} and {least}"


def _windows(rounds: Sequence[Round]) -> Iterator[Sequence[Round]]:
    """The last round, the last two, and so on."""
    return (rounds[start:] for start in reversed(range(len(rounds))))


def _length(window: Sequence[Round]) -> timedelta:
    return window[-1].until - window[0].since


def _when(window: Sequence[Round]) -> str:
    minutes = round(_length(window) / timedelta(minutes=1))
    length = f"{minutes} minutes" if minutes > 1 else "minute"
    return f"in the {length} up to {window[-1].until:%Y-%m-%d %H:%M} UTC"
