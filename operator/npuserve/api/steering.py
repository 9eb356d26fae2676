"""What `npuserve promote`, `abort` and `rollback` ask of the operator, and what it remembers."""

from typing import Literal, Self

from npuserve.api.base import Moment, PositiveCount, ShortText, StoredModel, Text

Action = Literal["Promote", "Abort", "Rollback"]


class Request(StoredModel):
    """As JSON, the value of the annotation npuserve.io/request."""

    number: PositiveCount
    """One more than that of the request before. No number is acted on twice."""
    # Not an enum, since a newer command line may ask for more.
    action: ShortText
    """Promote, Abort or Rollback."""
    revision: ShortText
    """The revision to promote, to abort or to return to."""
    generation: int | None = None
    """For a rollback: the model's generation when it was asked for."""
    restarted_at: ShortText | None = None
    """For a rollback: the last restart before it was asked for."""


class RequestStatus(Request):
    """The last request of `npuserve promote`, `abort` or `rollback`, and the operator's answer."""

    outcome: Text = "Pending"
    """Done or Refused. Absent while the operator works on it."""
    message: Text = ""
    """What was done, or why it was not."""
    spec_hash: Text | None = None
    """What the spec asked for when the request came."""

    @property
    def is_pending(self) -> bool:
        return self.outcome == "Pending"

    def done(self, message: str) -> Self:
        return self.model_copy(update={"outcome": "Done", "message": message[:4000]})

    def refused(self, message: str) -> Self:
        return self.model_copy(update={"outcome": "Refused", "message": message[:4000]})


class RollbackHold(StoredModel):
    """A rollback by hand, which overrides the spec until that asks for something else."""

    revision: Text
    """The revision that was asked for."""
    instead_of: Text | None = None
    """The revision that the spec asks for, if it is known."""
    spec_hash: Text
    """What the spec asks for. The rollback ends when this changes."""
    failed: bool = False
    """Whether the revision was given up, so that the last good one serves instead."""


class ServedRevision(StoredModel):
    """The last period in which a revision was the last good one."""

    revision: Text
    """The revision."""
    since: Moment | None = None
    """When its rollout was finished. Absent if an earlier release finished it."""
    until: Moment | None = None
    """When the next revision's rollout was finished."""
