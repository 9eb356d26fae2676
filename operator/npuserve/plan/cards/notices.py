"""The conditions that tell of cards changing hands. Each becomes an Event.

They name no model of another namespace, and say nothing of how that model is doing.
"""

from collections.abc import Iterator

from npuserve.api.cards import CardsStatus, GaveWay, Offer
from npuserve.plan.cards.grant import Turn
from npuserve.plan.conditions import Cause, ConditionType, Proposal
from npuserve.plan.context import Context
from npuserve_runtime.contract.failure import Reason

_PREEMPTED = Cause(
    Reason.PREEMPTED,
    "The scheduler evicted a replica for a pod of higher priority. It returns when there is room.",
)


def card_conditions(status: CardsStatus, context: Context) -> Iterator[Proposal]:
    if status.gave_way:
        yield Proposal(ConditionType.GAVE_WAY, _gave_way(status.gave_way))
    if status.is_preempted:
        yield Proposal(ConditionType.PREEMPTED, _PREEMPTED)
    turns = context.observed.grant.turns
    ours = [turns[each.deployment] for each in status.claims if each.turn_since]
    said = context.model.status.condition(ConditionType.MAKING_ROOM)
    if turn := next((each for each in ours if each.givers), None):
        yield Proposal(ConditionType.MAKING_ROOM, _making_room(turn, context))
    elif ours and said:
        # The giver's pod has gone, and ours has yet to take its place.
        yield Proposal(ConditionType.MAKING_ROOM, Cause(Reason(said.reason), said.message))


def _gave_way(gave_way: GaveWay) -> Cause:
    taker = f"the model {gave_way.to}" if gave_way.to else "another model"
    why = f"{taker} needed a card and found no room"
    if gave_way.offer == Offer.FAILING:
        message = f"It kept failing to start, so it gave up its card when {why}."
        return Cause(Reason.GAVE_WAY_FAILING, message)
    if gave_way.offer == Offer.SPARE:
        message = f"It stopped a replica that its load no longer needed, when {why}."
        return Cause(Reason.GAVE_WAY_SPARE, message)
    message = f"It was idle for longer than yieldAfter, so it went to sleep when {why}."
    return Cause(Reason.GAVE_WAY_IDLE, f"{message} The next request wakes it.")


def _making_room(turn: Turn, context: Context) -> Cause:
    here = context.model.metadata.namespace
    givers = dict.fromkeys(
        f"the model {name}" if namespace == here else "another model"
        for namespace, name in turn.givers
    )
    verb = "gives" if len(givers) == 1 else "give"
    message = f"It found no room, so {' and '.join(givers)} {verb} way to this one."
    return Cause(Reason.MAKING_ROOM, message)
