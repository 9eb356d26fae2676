"""Reads why pods have no node, from what the scheduler and the API server say of them."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from npuserve.api.cards import Obstacle
from npuserve.plan.observed import Pod

# The scheduler's condition has no field for its reasons, so its words are all that there is.
_NO_DRA_DEVICE = "cannot allocate all claims"
_NO_ROOM = ("Insufficient ", "Too many pods")
_QUOTA = re.compile(r"requested: (\S+)=(\d+), used: \1=(\d+), limited: \1=(\d+)")


class Verdict(NamedTuple):
    obstacle: str
    text: str


class Shortfall(NamedTuple):
    cards_to_free: int
    limit: int


def verdict_on(pods: Sequence[Pod], refusal: str | None, pool: str | None) -> Verdict | None:
    """`pods` are the waiting ones of a Deployment, and `refusal` is why it cannot make more."""
    texts = sorted(pod.unschedulable for pod in pods if pod.unschedulable)
    for text in texts:
        if _NO_DRA_DEVICE in text or f"Insufficient {pool}" in text:
            return Verdict(Obstacle.CARDS, text)
    # A pod that the quota did admit comes first, or a burst could keep a model from waking.
    if refusal and is_quota_refusal(refusal):
        return Verdict(Obstacle.QUOTA, refusal)
    for text in texts:
        if any(sign in text for sign in _NO_ROOM):
            return Verdict(Obstacle.ROOM, text)
    if texts:
        return Verdict(Obstacle.OTHER, texts[0])
    gates = sorted({gate for pod in pods for gate in pod.gates})
    return Verdict(Obstacle.GATE, ", ".join(gates)) if gates else None


def is_quota_refusal(refusal: str) -> bool:
    return "exceeded quota" in refusal


def quota_shortfall(refusal: str, pool: str) -> Shortfall | None:
    """None unless freeing cards in the namespace would admit the pod."""
    found = _QUOTA.search(refusal)
    if not (found and pool in found[1]):
        return None
    requested, used, limit = map(int, found.groups()[1:])
    return Shortfall(used + requested - limit, limit) if requested <= limit else None
