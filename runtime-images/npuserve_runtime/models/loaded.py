"""One version of one model, ready to be put behind a batcher."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from tritonclient.grpc.model_config_pb2 import ModelConfig

from npuserve_runtime.backends.base import Array
from npuserve_runtime.models.instance import Instance
from npuserve_runtime.models.policy import BatchingPolicy
from npuserve_runtime.models.processing import Processing
from npuserve_runtime.models.signature import Signature
from npuserve_runtime.models.synthetic_inputs import SyntheticInputs
from npuserve_runtime.models.warmup import WarmupSample, warm_up


@dataclass(frozen=True)
class LoadedModel:
    name: str
    version: str
    # For model metadata.
    platform: str
    signature: Signature
    policy: BatchingPolicy
    # Each runs one batch at a time, and needs a thread of its own.
    instances: tuple[Instance, ...]
    # For the configuration route, with what is in force filled in.
    triton_config: ModelConfig
    # None without a handler that has `preprocess` or routes.
    processing: Processing | None
    synthetic_inputs: SyntheticInputs
    warmup_samples: tuple[WarmupSample, ...]
    # A batch that takes longer has hung. None where a worker process recovers by itself.
    hang_timeout: float | None
    # Like `numpy.empty`. A batch assembled in such an array reaches a worker with no copy.
    allocate: Callable[[tuple[int, ...], np.dtype[Any]], Array]
    # What a person should know of how it is served, by topic.
    notes: Mapping[str, str]

    @property
    def healthy(self) -> bool:
        """False while a lost worker process cannot be replaced."""
        return all(instance.backend.healthy for instance in self.instances)

    @property
    def rows_at_once(self) -> int:
        """A full batch on every instance."""
        return len(self.instances) * (self.policy.max_batch_size or 1)

    def warm_up(self) -> None:
        """Runs the declared samples and every bucket on every instance, or raises `Failure`."""
        samples, limit = self.warmup_samples, self.hang_timeout
        warm_up(self.name, self.instances, self.synthetic_inputs, self.policy, samples, limit)

    def close(self) -> None:
        if self.processing:
            self.processing.close()
        for backend in dict.fromkeys(instance.backend for instance in self.instances):
            backend.close()
