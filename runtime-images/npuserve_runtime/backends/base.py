"""What a backend is: describe the tensors, run one batch."""

from __future__ import annotations

import contextlib
import math
import os
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from npuserve_runtime.sdk.errors import ErrorCause as ErrorCause
from npuserve_runtime.sdk.errors import InferenceError as InferenceError

if TYPE_CHECKING:
    from numpy.typing import NDArray

    Array = NDArray[Any]
    Arrays = dict[str, Array]
else:
    # Python 3.8 cannot subscript these.
    Array = Any
    Arrays = dict

# cgroup v2 has the quota and the period in one file, and v1 in two.
_QUOTA_FILES = (("cpu.max",), ("cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"))


class Cancelled(BaseException):
    """The caller has left. No `except Exception` in the user's code should keep it going."""


class WorkerLost(InferenceError):
    """The worker process crashed or hung. Running the batch again may do the same."""


@dataclass(frozen=True)
class ModelTensor:
    """A tensor as the model has it: `shape` includes any batch dimension, and -1 varies.

    `shape` is None where the model does not even fix the rank.
    """

    name: str
    datatype: str
    shape: tuple[int, ...] | None
    optional: bool = False
    # True when a person wrote the shape down, so that results are checked against it.
    declared: bool = False
    # What the file calls each dimension, or "". Empty where the format has no such names.
    dim_names: tuple[str, ...] = ()
    # For an output of scores, where the file names its classes: item i names column i.
    # For an input of text, some of the words or categories that the model knows.
    labels: tuple[str, ...] = ()
    # For an input, each column that takes only certain values, with some of them.
    categories: tuple[tuple[int, tuple[int | bytes, ...]], ...] = ()


@dataclass(frozen=True)
class Description:
    """What a model says of itself. Empty fields mean that it does not say."""

    inputs: tuple[ModelTensor, ...] = ()
    outputs: tuple[ModelTensor, ...] = ()
    # The batch sizes that it was compiled for, where its shapes alone do not show them.
    buckets: tuple[int, ...] = ()
    # How many calls of `run` may be in progress at once.
    concurrency: int = 1
    # How many instances keep the pod's cards busy, unless the user gives a count.
    copies: int = 1
    # The lengths that it was compiled for, and by input the axis that holds them.
    lengths: tuple[int, ...] = ()
    length_axes: Mapping[str, int] = field(default_factory=dict)
    # What a person should know of how it runs, by topic. The log, /config and `init` show these.
    notes: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Cards:
    """Which of the pod's cards a backend computes on. None on the CPU."""

    numbers: tuple[int, ...] = ()
    # False where calls of different models may overlap on a card, or the SDK does not say.
    one_batch_at_a_time: bool = False


@dataclass(frozen=True)
class Footprint:
    """What a model takes of the cards' memory."""

    bytes_per_copy: int
    # As in `Description`.
    copies: int = 1


@dataclass(frozen=True)
class BackendOptions:
    """All that a backend is built from. It is pickled on its way to a worker process."""

    # The model's file, or the handler's folder.
    path: str
    parameters: Mapping[str, str] = field(default_factory=dict)
    # The cards that the pod holds, and their class.
    device_count: int = 0
    accelerator: str = "cpu"
    # Which of the model's copies this is, and how many the user asked for.
    instance: int = 0
    instance_count: int = 1
    # As the user declared them, if at all: for SDKs that cannot be asked.
    declared: Description = field(default_factory=Description)
    # `runtime.handler`, for backends that run the user's Python.
    handler: str | None = None
    # Where the artifact has one file for each shape, all of them. `path` is then the first.
    shape_files: tuple[str, ...] = ()

    @property
    def file(self) -> Path:
        return Path(self.path)

    @property
    def cpu_threads(self) -> int:
        """This instance's share of the cores."""
        return max(1, cpu_allowance() // self.instance_count)


class Backend(ABC):
    """The constructor loads the model, and raises `Failure` when it cannot."""

    # True promises that no later batch writes to the arrays which `run` returned.
    fresh_outputs = False

    def __init__(self, options: BackendOptions) -> None:
        self.options = options

    @classmethod
    def footprint(cls, options: BackendOptions) -> Footprint | None:
        """Without loading the model. None unless the SDK tells it."""
        return None

    @abstractmethod
    def describe(self) -> Description:
        """Called once, before any batch."""

    @abstractmethod
    def run(self, inputs: Arrays) -> Any:
        """Blocks until one batch is done. The inputs may be read-only, and are not kept.

        Returns an array, a tuple of arrays, a dict of arrays, or a list with one item per row.
        """

    def cards(self) -> Cards:
        return Cards((0,) if self.options.device_count else ())

    @property
    def healthy(self) -> bool:
        return True

    def close(self) -> None:  # noqa: B027 - most SDKs have nothing to call
        """Frees the device."""


def cpu_allowance(cgroup: Path = Path("/sys/fs/cgroup")) -> int:
    """How many cores this process may keep busy. SDKs size their thread pools by the node's."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    for names in _QUOTA_FILES:
        # No limit reads as "max" in v2 and as -1 in v1.
        with contextlib.suppress(OSError, ValueError):
            text = " ".join((cgroup / name).read_text() for name in names)
            quota, period = map(int, text.split())
            if quota > 0:
                return min(cores or 1, math.ceil(quota / period))
    return cores or 1
