"""What the plan's steps have to say in a model's conditions."""

from typing import NamedTuple


class Fact(NamedTuple):
    """A condition, but for its generation and time."""

    type: str
    holds: bool
    reason: str
    message: str
