"""`status.cards`: what a model wants of the cards and could spare, which `allocate` reads."""

from enum import StrEnum
from typing import Annotated

from pydantic import Field

from npuserve.api.base import Moment, StoredModel, Text

MAX_CLAIMS = 32
MAX_NAMED = 64

_Names = Annotated[list[Text], Field(max_length=MAX_NAMED)]

# The fields hold these words as text, since an operator must read what a newer one wrote.


class Obstacle(StrEnum):
    """Why a replica has no node."""

    CARDS = "Cards"
    # Of anything but cards, such as memory.
    ROOM = "Room"
    QUOTA = "Quota"
    GATE = "Gate"
    # It gave its card up, and pauses before it tries again.
    BACKOFF = "Backoff"
    OTHER = "Other"


class Urgency(StrEnum):
    NEEDED = "Needed"
    # The model serves without it.
    EXTRA = "Extra"
    # Nobody gives way to it.
    PASSIVE = "Passive"


class Swap(StrEnum):
    """How a model would free a card of its own for its new replica."""

    # An old replica could stop, if no other model gives way.
    POSSIBLE = "Possible"
    # An old replica has to stop in any case.
    DUE = "Due"
    BEGUN = "Begun"


class Offer(StrEnum):
    """Why a replica would give way, in the order in which replicas are asked to."""

    FAILING = "Failing"
    SPARE = "Spare"
    IDLE = "Idle"


class Claim(StoredModel):
    """A Deployment's replicas that lack cards."""

    deployment: Text
    """The Deployment."""
    replicas: int
    """How many replicas it should have."""
    placed: int = 0
    """How many of them have a node."""
    since: Moment
    """When the next of them began to wait. The oldest claim comes first."""
    urgency: Text = Urgency.NEEDED.value
    """Needed, Extra or Passive."""
    obstacle: Text | None = None
    """What its pod was last told: Cards, Room, Quota, Gate, Backoff or Other."""
    verdict: Text | None = None
    """The same, in full."""
    placement: Text | None = None
    """Its pod's selectors and tolerations, if admission changed which nodes they allow."""
    is_held_back: bool = False
    """Whether the Deployment asks for fewer pods, so that a card reaches another model."""
    swap: Text | None = None
    """Whether an old replica frees a card for it: Possible, Due or Begun."""
    turn_since: Moment | None = None
    """Since when a card is being freed for it."""
    freed_at: Moment | None = None
    """When that card was free."""
    misses: int = 0
    """How many turns brought its pod no node."""
    missed_nodes: _Names = []
    """The nodes of those turns. Others are tried first."""
    retry_at: Moment | None = None
    """When it may have another turn."""


class GaveWay(StoredModel):
    """The replicas that last stopped for another model."""

    offer: Text
    """Why it was these: Failing, Spare or Idle."""
    pods: _Names
    """Their pods."""
    to: Text | None = None
    """The other model, if it is in this namespace."""
    at: Moment
    """When they were chosen."""
    replicas: int | None = None
    """How many replicas the autoscaler is to keep, until it has gone down to as many."""
    is_hurried: bool = False
    """Whether the pods stop without the usual grace period."""


class Backoff(StoredModel):
    """A Deployment whose pods kept failing, and gave their cards up."""

    deployment: Text
    """The Deployment."""
    generation: int
    """The model's generation. An edit ends the pause."""
    attempts: int
    """How many times it has given them up."""
    until: Moment
    """When it tries again."""
    reason: Text
    """Why its pods failed, as one word."""
    message: Text
    """Why they failed, in full."""
    is_fatal: bool = False
    """Whether only other bytes or another spec can mend that."""


class CardsStatus(StoredModel):
    """What the model wants of the cards and could spare. Its layout may change."""

    claims: Annotated[list[Claim], Field(max_length=MAX_CLAIMS)] = []
    """The replicas that lack cards."""
    failing_pods: _Names = []
    """The pods that keep failing to start."""
    spare_replicas: Annotated[dict[str, int], Field(max_length=MAX_CLAIMS)] = {}
    """How many replicas the load no longer needs, by Deployment."""
    idle_since: Moment | None = None
    """When the last request was seen, once that is longer ago than yieldAfter."""
    gave_way: GaveWay | None = None
    """The replicas that last stopped for another model."""
    backoffs: Annotated[list[Backoff], Field(max_length=MAX_CLAIMS)] = []
    """The Deployments that pause after failing."""
    is_preempted: bool = False
    """Whether the scheduler evicted a replica that has no successor yet."""

    @property
    def has_given_up(self) -> bool:
        """Its pods could not load the bytes, and have gone since another model needed cards."""
        return any(each.is_fatal for each in self.backoffs)

    def claim_of(self, deployment: str) -> Claim | None:
        return next((each for each in self.claims if each.deployment == deployment), None)
