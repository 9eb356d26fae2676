"""`spec.rollout`: how an update replaces what serves."""

from typing import Annotated, ClassVar, Literal

from pydantic import Field, StrictFloat

from npuserve.api.base import (
    AbsolutePath,
    AnyJson,
    ApiModel,
    Count,
    Duration,
    Flag,
    PositiveCount,
    Rule,
    ShortText,
    Text,
)

DEFAULT_DRAIN_TIMEOUT = "5m"
MAX_DRAIN_TIMEOUT = "1h"


class Check(ApiModel):
    """A sample request. A pod takes no traffic until it has answered every one correctly."""

    name: ShortText | None = None
    """What messages call this check."""
    path: AbsolutePath | None = None
    """The path to POST to. Default: the model's infer route for JSON with `inputs`, OpenAI's route
    for a request of that API, else /."""
    request: AnyJson = None
    """The request's body, as JSON."""
    request_file: ShortText | None = None
    """A file in the artifact that is the request's body."""
    expect: AnyJson = None
    """JSON that the answer must contain. Without this or expectFile, any success passes."""
    expect_file: ShortText | None = None
    """A file in the artifact that holds the expected answer."""
    expect_text: Text | None = None
    """For a language model: text that the generated answer must contain."""
    tolerance: Annotated[StrictFloat, Field(ge=0)] | None = None
    """How far a number may be from the expected one. Default 0.001."""


class Canary(ApiModel):
    """Holds the first new replicas for a time, and judges them on real traffic."""

    replicas: PositiveCount = 1
    """How many new replicas to hold."""
    duration: Duration = "2m"
    """How long to hold them."""
    max_error_percent: Annotated[StrictFloat, Field(ge=0, le=100)] = 1
    """By how many points their share of server errors may exceed the old revision's."""
    max_latency_ratio: Annotated[StrictFloat, Field(gt=0)] | None = None
    """How many times the old revision's mean latency theirs may be. For a language model, that
    is the time to the first token. Default: any."""
    traffic_percent: Annotated[PositiveCount, Field(le=100)] | None = None
    """Their share of the requests, whatever their number. It needs the router."""
    min_requests: Count | None = None
    """How many requests they must answer to pass, unless nobody calls the model. Default 1."""
    promotion: Literal["Automatic", "Manual"] | None = None
    """Manual holds them until `npuserve promote` or `npuserve abort`. Default Automatic."""


class Replacing(ApiModel):
    """How an update replaces pods."""

    allow_downtime: Flag = False
    """Whether the last replica may stop before it has a successor, in an update or a drain."""
    deadline: Duration = "10m"
    """How long an update may go without a further ready replica before it is rolled back."""

    rules: ClassVar[tuple[Rule, ...]] = (Rule.between("deadline", "10s", "720h", is_optional=True),)


class Rollout(Replacing):
    """How an update replaces what serves."""

    checks: Annotated[list[Check], Field(max_length=16)] = []
    """Sample requests with their expected answers."""
    canary: Canary | None = None
    """Holds the first new replicas for a time, and judges them on real traffic."""
    drain_timeout: Duration | None = None
    """For a language model: how long a replica that stops may go on with its open requests.
    Default 5m. Changing it replaces the pods."""

    rules = (
        *Replacing.rules,
        Rule.between("drainTimeout", "1s", MAX_DRAIN_TIMEOUT, is_optional=True),
    )
