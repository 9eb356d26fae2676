"""Sums a plan up: is the model ready, on its way, or stalled, and why."""

from dataclasses import dataclass
from typing import Literal

from npuserve.plan.context import Context
from npuserve.plan.diagnosis import failing_pod_problem, placement_problem
from npuserve.plan.observed import Problem
from npuserve.plan.revisions.desired import Wanted
from npuserve.plan.rollout.groups import serves_on_preferred, total_ready
from npuserve.plan.rollout.phases import Rollout
from npuserve.plan.rollout.replicas import Obstacle, nodes_in_the_way
from npuserve_runtime.contract.reasons import Reason


@dataclass(frozen=True)
class Health:
    state: Literal["Ready", "Reconciling", "Stalled"]
    reason: str
    message: str


def stalled(problem: Problem) -> Health:
    return Health("Stalled", problem.reason, problem.message)


def assess(wanted: Wanted, rollout: Rollout | None, replicas: int, context: Context) -> Health:
    if problem := wanted.problem or context.observed.refusal:
        return stalled(problem)
    if wanted.revision is None or rollout is None:
        return Health(
            "Reconciling", Reason.RESOLVING_ARTIFACT, "Fetching the artifact to learn its digest."
        )
    if rollout.revision.name != wanted.revision.name:
        return stalled(_rolled_back(wanted.revision.name, rollout, context))

    ready = min(replicas, total_ready(rollout.target))
    is_current = rollout.notes.last_good == rollout.revision.name
    if replicas == 0 and not any(group.replicas for group in rollout.old):
        return Health("Ready", Reason.SCALED_TO_ZERO, "No replica is wanted.")
    if is_current and ready == replicas and not rollout.old:
        # A fallback may hide that the preferred variant has a card and fails on it.
        failing = rollout.target[0].ready < replicas and failing_pod_problem(
            rollout.target[0], context
        )
        return stalled(failing) if failing else _serving(rollout, replicas)
    if problem := _obstacle(rollout, context) or _pod_problem(rollout, replicas, context):
        return stalled(problem)

    progress = f"{ready} of {replicas} replicas of revision {rollout.revision.name} are ready."
    if rollout.notes.canary_started_at:
        return Health("Reconciling", Reason.CANARY, f"Judging the canary. {progress}")
    if rollout.step.is_yielding:
        message = f"Another model's update has first call on the cards for a moment. {progress}"
        return Health("Reconciling", Reason.WAITING_FOR_CARDS, message)
    is_update = rollout.last_good is not None and (rollout.old or not is_current)
    return Health("Reconciling", Reason.ROLLING_OUT if is_update else Reason.STARTING, progress)


def _serving(rollout: Rollout, replicas: int) -> Health:
    message = f"{replicas} of {replicas} replicas serve revision {rollout.revision.name}."
    on_fallbacks = replicas - min(replicas, rollout.target[0].ready)
    if on_fallbacks:
        preferred = rollout.revision.preferred.accelerator.type
        return Health(
            "Ready",
            Reason.SERVING_ON_FALLBACK,
            f"{message} {on_fallbacks} of them run on a fallback until {preferred} has room.",
        )
    return Health("Ready", Reason.SERVING, message)


def _rolled_back(name: str, rollout: Rollout, context: Context) -> Problem:
    rejection = next(each for each in rollout.notes.rejected if each.revision == name)
    model = context.model.metadata
    parts = [
        f"Revision {name} was rolled back to {rollout.revision.name}. {rejection.message}",
        f"Correct the model, or run `npuserve restart {model.name} -n {model.namespace}` to try it"
        " again, also after a change to rollout.deadline or rollout.canary.",
    ]
    for group in rollout.target:
        if problem := failing_pod_problem(group, context):
            parts.append(f"The rollback could not restore the replaced replicas: {problem.message}")
            break
    if left := total_ready(rollout.old):
        parts.append(f"{left} of its replicas serve until there is room to replace them.")
    return Problem(rejection.reason, " ".join(parts))


def _obstacle(rollout: Rollout, context: Context) -> Problem | None:
    if rollout.preparation.fetch_problem:
        return rollout.preparation.fetch_problem
    if rollout.step.obstacle is not Obstacle.LAST_REPLICA or not rollout.target[-1].waiting:
        return None
    accelerator = rollout.revision.preferred.accelerator.type
    return Problem(
        Reason.NO_SPARE_CARD,
        f"The update needs a free {accelerator}, and the only replica that serves holds the one it"
        " could have. Free a card, add spec.fallbacks to serve from other hardware meanwhile, or"
        " set spec.rollout.allowDowntime to stop the old replica first.",
    )


def _pod_problem(rollout: Rollout, replicas: int, context: Context) -> Problem | None:
    for group in rollout.target:
        if problem := failing_pod_problem(group, context):
            return problem
    notes, preferred, last = rollout.notes, rollout.target[0], rollout.target[-1]
    is_starting = any(group.starting for group in rollout.target)
    is_whole = total_ready(rollout.target + rollout.old) >= min(notes.ready_before_swap, replicas)
    will_swap = preferred.lacks_room and rollout.step.obstacle is None and is_whole
    is_freeing = any(group.leaving for group in rollout.old)
    if (
        notes.handover
        or notes.claim
        or is_freeing
        or (total_ready(rollout.old) and (is_starting or will_swap))
    ):
        return None
    # With a fallback still to try, full hardware is no problem yet.
    old_cards_serve = serves_on_preferred(rollout.old)
    may_fall_back = last is not preferred and (rollout.step.obstacle or not old_cards_serve)
    if may_fall_back and placement_problem(last, context) is None:
        return None
    problem = placement_problem(preferred, context)
    if (
        problem
        and preferred.lacks_room
        and (nodes := nodes_in_the_way(rollout.old, preferred, context))
    ):
        why = (
            f"No old replica makes room, since one runs on {nodes[0]}, which is cordoned or cannot"
        )
        return Problem(problem.reason, f"{why} run the new revision. {problem.message}")
    return problem
