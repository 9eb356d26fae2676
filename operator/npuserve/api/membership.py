"""`spec.pool`, and the member's place in its pool in the status."""

from typing import Annotated

from pydantic import Field

from npuserve.api.base import ApiModel, Moment, ObjectName, Size, StoredModel, Text

MAX_HOSTED = 16


class Membership(ApiModel):
    """The ModelPool that runs the model, in place of pods of its own."""

    name: ObjectName
    """A ModelPool in the model's namespace."""
    memory: Size | None = None
    """What the model takes of the card, such as 200Mi. It counts where no SDK tells that."""


class HostedFault(StoredModel):
    """Why a pod of the pool does not serve a revision."""

    reason: Text
    """Why, as one word."""
    message: Text
    """Why, in full."""
    is_fatal: bool = False
    """Whether only other bytes or another spec can mend that."""
    is_barred: bool = False
    """Whether it took a pod's server down, so that the pod does not load it again."""


class HostedRevision(StoredModel):
    """A revision that a pool is asked to serve, or is letting go of."""

    name: Text
    """What the pool calls it."""
    pool: Text
    """The pool."""
    is_wanted: bool = True
    """False once it is only being let go of."""
    since: Moment
    """When it was first asked for."""
    has_passed: bool = False
    """Whether it has passed its checks in every pod."""
    fault: HostedFault | None = None
    """Why a pod of the pool does not serve it."""


class MemberStatus(StoredModel):
    """The model's place in a pool. Its layout may change, so read the conditions."""

    name: Text | None = None
    """The pool that the Service leads to."""
    port: int | None = None
    """The pool's port for its HTTP requests. The next two are for gRPC and metrics."""
    revisions: Annotated[list[HostedRevision], Field(max_length=MAX_HOSTED)] = []
    """The revisions that pools are asked to serve, or are letting go of."""
