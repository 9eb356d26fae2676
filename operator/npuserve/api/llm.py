"""`spec.llm`: the limits of a language model's engine. No field has a schema default."""

from typing import Annotated

from pydantic import Field, StrictInt

from npuserve.api.base import ApiModel, Duration, PositiveCount, Rule

DEFAULT_STARTUP_TIME = "20m"


class Limits(ApiModel):
    """The limits of a language model's engine."""

    max_model_len: Annotated[StrictInt, Field(ge=16, le=100_000_000)] | None = None
    """The most tokens of a prompt and its answer together. Default: the engine's or artifact's."""
    max_sequences: Annotated[PositiveCount, Field(le=4096)] | None = None
    """How many answers one replica generates at a time. Further requests wait. Default: what the
    artifact was compiled for, else 4 under llama-cpp and 256 under other engines."""


class Llm(Limits):
    """The limits of a language model's engine, and how long it takes to start."""

    startup_time: Duration | None = None
    """The time that a replica may need to start. It is added to rollout.deadline and to
    autoscaling.wakeTimeout. Default 20m."""

    rules = (Rule.between("startupTime", "0s", "12h", is_optional=True),)
