"""`spec.batching`, `spec.inputs` and `spec.outputs`. No field has a schema default."""

from typing import Annotated, Literal

from pydantic import Field, StrictInt

from npuserve.api.base import ApiModel, Duration, Flag, PositiveCount, Rule, ShortText

BatchSizes = Annotated[list[PositiveCount], Field(min_length=1, max_length=32)]
Shape = Annotated[list[Annotated[StrictInt, Field(ge=-1, le=2**31 - 1)]], Field(max_length=16)]
Datatype = Literal[
    "BOOL", "UINT8", "UINT16", "UINT32", "UINT64", "INT8", "INT16", "INT32", "INT64",
    "FP16", "BF16", "FP32", "FP64", "BYTES",
]  # fmt: skip


class Tensor(ApiModel):
    """One input or output of the model."""

    name: ShortText
    """The tensor's name in the model."""
    datatype: Datatype
    """The element type."""
    dims: Shape
    """The shape of one row, without the batch dimension. -1 is any size."""
    reshape: Shape | None = None
    """The shape of one row as the model takes it, where that differs from dims."""

    rules = (
        Rule(
            "dims",
            "each of dims must be positive, or -1 for any size",
            "!(0 in self.dims)",
            lambda self: 0 not in self.dims,
        ),
    )


Tensors = Annotated[list[Tensor], Field(max_length=128)]


class LengthAxis(ApiModel):
    """The axis of one tensor that holds a length."""

    name: ShortText
    """The tensor's name in the model."""
    axis: Annotated[StrictInt, Field(ge=1, le=16)] | None = None
    """Axis 0 holds the rows. Default 1."""


class PaddedInput(LengthAxis):
    """An input that is padded at its end."""

    pad_value: Annotated[float, Field(strict=True, allow_inf_nan=False)] | None = None
    """The value of the added elements. Default 0."""


class Lengths(ApiModel):
    """The compiled sizes of a second dimension, such as tokens or audio samples."""

    buckets: BatchSizes
    """A request is padded up to the next of these, and a longer request is refused."""
    inputs: Annotated[list[PaddedInput], Field(min_length=1, max_length=128)] | None = None
    """The inputs to pad. Default: every input whose axis 1 varies."""
    outputs: Annotated[list[LengthAxis], Field(max_length=128)] | None = None
    """The outputs to trim to the caller's length. Default: none."""


# The fields that only a batched model can honour.
BATCHED_ONLY = ("maxBatchSize", "maxDelay", "buckets", "preferredBatchSizes", "lengths")


class Batching(ApiModel):
    """How requests share batches. Batch sizes count rows."""

    enabled: Flag | None = None
    """False never merges, splits or pads requests. True declares the rows independent."""
    max_batch_size: PositiveCount | None = None
    """The most rows in a batch. Default, and at most: the largest bucket."""
    max_delay: Duration | None = None
    """How long a request may wait for batch-mates, such as 5ms. Default 0."""
    buckets: BatchSizes | None = None
    """The compiled batch sizes. A batch is padded up to one and its outputs are trimmed."""
    lengths: Lengths | None = None
    """The compiled lengths. Each length fills batches of its own."""
    preferred_batch_sizes: BatchSizes | None = None
    """Sizes that run at once, without waiting out maxDelay."""
    max_queue_size: PositiveCount | None = None
    """How many requests may wait. Past that a request is refused with 503."""
    timeout: Duration | None = None
    """How long a request may wait in the queue, such as 30s."""

    rules = (
        Rule(
            "enabled",
            f"with enabled: false, leave out {', '.join(BATCHED_ONLY)}",
            "!has(self.enabled) || self.enabled || !("
            + " || ".join(f"has(self.{name})" for name in BATCHED_ONLY)
            + ")",
            lambda self: self.enabled is not False or not self.to_json().keys() & BATCHED_ONLY,
        ),
        Rule(
            "buckets",
            "no bucket may be above maxBatchSize",
            "!has(self.buckets) || !has(self.maxBatchSize)"
            " || self.buckets.max() <= self.maxBatchSize",
            lambda self: max(self.buckets or [0]) <= (self.max_batch_size or float("inf")),
        ),
        Rule(
            "maxBatchSize",
            "maxBatchSize must not be above the largest of buckets",
            "!has(self.buckets) || !has(self.maxBatchSize)"
            " || self.maxBatchSize <= self.buckets.max()",
            lambda self: (self.max_batch_size or 0) <= max(self.buckets or [float("inf")]),
        ),
        Rule(
            "preferredBatchSizes",
            "preferredBatchSizes must not be above maxBatchSize or the largest bucket",
            "!has(self.preferredBatchSizes) || (has(self.maxBatchSize)"
            " ? self.preferredBatchSizes.max() <= self.maxBatchSize"
            " : !has(self.buckets) || self.preferredBatchSizes.max() <= self.buckets.max())",
            lambda self: (
                max(self.preferred_batch_sizes or [0])
                <= (self.max_batch_size or max(self.buckets or [float("inf")]))
            ),
        ),
    )
