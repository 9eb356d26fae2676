"""What the operator tells a runtime, as JSON in `NPUSERVE_CONFIG`.

The keys are those of the resource. Stored revisions hold this JSON and an image may be older or
newer than the operator, so keys are only ever added, and unknown ones are ignored.
"""

import json
import os
from bisect import bisect_left
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Self

from npuserve_runtime.contract.durations import parse_duration
from npuserve_runtime.contract.failure import Failure, Reason

CONFIG_VARIABLE = "NPUSERVE_CONFIG"
# Apart from the JSON, since it comes from a Secret.
API_KEY_VARIABLE = "NPUSERVE_API_KEY"
# With `runtime.compileCache`: a folder that is empty, or holds what a replica like this one left.
COMPILE_CACHE_VARIABLE = "NPUSERVE_COMPILE_CACHE"


@dataclass(frozen=True)
class DeclaredTensor:
    """One entry of `spec.inputs` or `spec.outputs`. `dims` leaves the batch dimension out."""

    name: str
    datatype: str
    dims: tuple[int, ...]
    reshape: tuple[int, ...] | None = None

    @classmethod
    def from_dict(cls, fields: Mapping[str, Any]) -> Self:
        reshape = _optional_tuple(fields.get("reshape"))
        return cls(fields["name"], fields["datatype"], tuple(fields["dims"]), reshape)


@dataclass(frozen=True)
class LengthAxis:
    """An input that is padded, or an output that is trimmed. Axis 0 holds the rows."""

    name: str
    axis: int = 1
    pad_value: float = 0

    @classmethod
    def from_dict(cls, fields: Mapping[str, Any]) -> Self:
        return cls(fields["name"], fields.get("axis", 1), fields.get("padValue", 0))


@dataclass(frozen=True)
class Lengths:
    """`spec.batching.lengths`. As declared, no `inputs` stands for those whose axis 1 varies."""

    # Ascending.
    buckets: tuple[int, ...]
    inputs: tuple[LengthAxis, ...] = ()
    outputs: tuple[LengthAxis, ...] = ()
    # Set where several models share the field, and each takes the part that fits its tensors.
    shared: bool = False

    @classmethod
    def from_dict(cls, fields: Mapping[str, Any]) -> Self:
        return cls(
            buckets=tuple(sorted(set(fields["buckets"]))),
            inputs=tuple(map(LengthAxis.from_dict, fields.get("inputs", ()))),
            outputs=tuple(map(LengthAxis.from_dict, fields.get("outputs", ()))),
        )

    def bucket_for(self, length: int) -> int:
        return self.buckets[bisect_left(self.buckets, length)]

    def to_dict(self) -> dict[str, Any]:
        return {
            "buckets": list(self.buckets),
            "inputs": [
                {"name": each.name, "axis": each.axis, "padValue": each.pad_value}
                for each in self.inputs
            ],
            "outputs": [{"name": each.name, "axis": each.axis} for each in self.outputs],
        }


@dataclass(frozen=True)
class DeclaredBatching:
    """`spec.batching`, with times in seconds. None means that the user left a field out."""

    max_batch_size: int | None = None
    max_delay: float | None = None
    buckets: tuple[int, ...] | None = None
    preferred_batch_sizes: tuple[int, ...] | None = None
    max_queue_size: int | None = None
    timeout: float | None = None
    enabled: bool | None = None
    lengths: Lengths | None = None

    @classmethod
    def from_dict(cls, fields: Mapping[str, Any]) -> Self:
        return cls(
            max_batch_size=fields.get("maxBatchSize"),
            max_delay=_optional_seconds(fields.get("maxDelay")),
            buckets=_optional_tuple(fields.get("buckets")),
            preferred_batch_sizes=_optional_tuple(fields.get("preferredBatchSizes")),
            max_queue_size=fields.get("maxQueueSize"),
            timeout=_optional_seconds(fields.get("timeout")),
            enabled=fields.get("enabled"),
            lengths=Lengths.from_dict(fields["lengths"]) if "lengths" in fields else None,
        )


@dataclass(frozen=True)
class Hardware:
    """The cards that the pod holds, and what their class says of them."""

    type: str = "cpu"
    count: int = 0
    default_backend: str | None = None
    ray_resource: str | None = None

    @classmethod
    def from_dict(cls, fields: Mapping[str, Any]) -> Self:
        return cls(
            type=fields.get("type", "cpu"),
            count=fields.get("count", 0),
            default_backend=fields.get("defaultBackend"),
            ray_resource=fields.get("rayResource"),
        )


@dataclass(frozen=True)
class PoolSettings:
    name: str
    # `capacity`: how many members, and how many bytes of them, a pod keeps loaded.
    models: int | None = None
    memory: int | None = None
    # Whether several processes may use a card.
    allows_workers: bool = False

    @classmethod
    def from_dict(cls, fields: Mapping[str, Any]) -> Self:
        limits = fields.get("models"), fields.get("memory")
        return cls(fields["name"], *limits, fields.get("allowsWorkers", False))


@dataclass(frozen=True)
class ServingConfig:
    # The name in request paths. None, without a manifest, takes it from the files.
    model_name: str | None = None
    hardware: Hardware = Hardware()
    backend: str | None = None
    handler: str | None = None
    application: str | None = None
    python: str | None = None
    # OpenAI, for a language model's engine.
    api: str | None = None
    # Embedding or Rerank.
    task: str | None = None
    # The class's default parameters, overridden by `runtime.parameters`.
    parameters: Mapping[str, str] = field(default_factory=dict)
    # The names among those that only the class sets. Given to the bentoml runtime alone.
    class_parameters: tuple[str, ...] = ()
    max_request_bytes: int = 64 << 20
    declares_max_request_bytes: bool = False
    inputs: tuple[DeclaredTensor, ...] = ()
    outputs: tuple[DeclaredTensor, ...] = ()
    batching: DeclaredBatching = DeclaredBatching()
    # `spec.rollout.checks`, as written.
    checks: tuple[Mapping[str, Any], ...] = ()
    # Set by `npuserve verify`, which measures even a model that is refused for mixing rows.
    verifying: bool = False
    # For a pool's server, and for each of its members.
    pool: PoolSettings | None = None

    @classmethod
    def from_dict(cls, fields: Mapping[str, Any]) -> Self:
        runtime = fields.get("runtime", {})
        return cls(
            model_name=fields.get("modelName"),
            hardware=Hardware.from_dict(fields.get("accelerator", {})),
            backend=runtime.get("backend"),
            handler=runtime.get("handler"),
            application=runtime.get("application"),
            python=runtime.get("python"),
            api=runtime.get("api"),
            task=runtime.get("task"),
            parameters=runtime.get("parameters", {}),
            class_parameters=tuple(runtime.get("classParameters", ())),
            max_request_bytes=runtime.get("maxRequestBytes", cls.max_request_bytes),
            declares_max_request_bytes="maxRequestBytes" in runtime,
            inputs=tuple(map(DeclaredTensor.from_dict, fields.get("inputs", ()))),
            outputs=tuple(map(DeclaredTensor.from_dict, fields.get("outputs", ()))),
            batching=DeclaredBatching.from_dict(fields.get("batching", {})),
            checks=tuple(fields.get("checks", ())),
            pool=PoolSettings.from_dict(fields["pool"]) if "pool" in fields else None,
        )

    @classmethod
    def from_environment(cls) -> Self:
        return cls.from_dict(json.loads(os.environ.get(CONFIG_VARIABLE, "{}")))

    def of_member(self, fields: Mapping[str, Any]) -> Self:
        """`self` is a pool's, and gives the member its cards, interpreter and defaults."""
        own = self.from_dict(fields)
        inherited = self.parameters if own.backend in (None, self.hardware.default_backend) else {}
        own = replace(own, parameters={**inherited, **own.parameters})
        return replace(own, hardware=self.hardware, python=self.python, pool=self.pool)

    def require_workers(self, what: str) -> None:
        if self.pool and self.hardware.count and not self.pool.allows_workers:
            raise Failure(
                Reason.UNSUPPORTED_CONFIG,
                f"{what} needs a worker process, and the class {self.hardware.type} gives a card to"
                f" one process, which is the server of the pool {self.pool.name}",
            )


def _optional_seconds(text: str | None) -> float | None:
    return None if text is None else parse_duration(text)


def _optional_tuple(numbers: list[int] | None) -> tuple[int, ...] | None:
    return None if numbers is None else tuple(numbers)
