"""What `allocate` tells one model."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from npuserve.api.cards import Offer

# A namespace and a name.
ModelKey = tuple[str, str]


@dataclass(frozen=True)
class Scope:
    """The cards that a pod could take."""

    pool: str
    nodes: frozenset[str]
    # Set if the pod waits for that namespace's quota, and not for a card.
    quota_of: str | None = None

    def is_open_to(self, other: "Scope", namespace: str) -> bool:
        """Whether a pod of that scope and namespace could take what is freed in this one."""
        if self.pool != other.pool:
            return False
        if self.quota_of:
            return self.quota_of == namespace
        return not self.nodes.isdisjoint(other.nodes)


@dataclass(frozen=True)
class Turn:
    """A card is being freed for a claim, and no other model asks for it meanwhile."""

    # None if the model frees the card itself, or if it is quota that is freed.
    node: str | None = None
    # The models that stop a replica for it.
    givers: tuple[ModelKey, ...] = ()
    is_freed: bool = False
    is_swap: bool = False
    # The other models have withdrawn their waiting pods, so a replica may stop.
    is_clear: bool = False
    # How long the givers may go on with their streams.
    drain_seconds: float = 0


@dataclass(frozen=True)
class Release:
    """A pod that should stop for another model."""

    pod: str
    offer: Offer
    to: ModelKey


@dataclass(frozen=True)
class Grant:
    # Both by Deployment. One that has neither may grow, unless it is within `reserved`.
    turns: Mapping[str, Turn] = field(default_factory=dict)
    ceilings: Mapping[str, int] = field(default_factory=dict)
    releases: tuple[Release, ...] = ()
    # The scopes of the other models' turns, for a pod that `allocate` has yet to hear of.
    reserved: tuple[Scope, ...] = ()
    # No card of these pools is free and their lines are long, so a newcomer need not make a pod.
    crowded_pools: frozenset[str] = frozenset()
