"""The parameters that all backends share: where a model's backends run, and how many there are."""

import fnmatch
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import dataclass, replace
from typing import Self

from npuserve_runtime.backends.base import Backend, BackendOptions, Description
from npuserve_runtime.backends.errors import loading
from npuserve_runtime.backends.registry import BACKENDS, create_backend
from npuserve_runtime.contract.parameters import bad_parameter, seconds, switch, whole_number
from npuserve_runtime.workers.worker import WorkerBackend

# The keys of `runtime.parameters` that mean the same for every backend.
_COMMON_PARAMETERS = ("file", "instances", "worker", "hang_timeout")
_DEFAULT_HANG_TIMEOUT = 60.0


@dataclass(frozen=True)
class InstanceSettings:
    in_worker: bool
    # The worker's interpreter. None is the server's own.
    python: str | None
    hang_timeout: float
    # None leaves the count to the backend.
    instance_count: int | None

    @classmethod
    def from_parameters(
        cls, parameters: Mapping[str, str], python: str | None, instance_count: int | None = None
    ) -> Self:
        hang_timeout = seconds(parameters, "hang_timeout", _DEFAULT_HANG_TIMEOUT)
        if not hang_timeout:
            raise bad_parameter("hang_timeout", parameters["hang_timeout"], "more than 0")
        return cls(
            in_worker=python is not None or switch(parameters, "worker"),
            python=python,
            hang_timeout=hang_timeout,
            instance_count=whole_number(parameters, "instances", 0) or instance_count,
        )

    def open_copies(
        self, name: str, options: BackendOptions, cleanup: ExitStack
    ) -> tuple[list[Backend], Description]:
        """Every copy of the model, each of which `cleanup` closes, and what the model says."""
        options = replace(options, instance_count=self.instance_count or 1)

        def open_copy(index: int) -> Backend:
            own = replace(options, instance=index)
            if self.in_worker:
                backend: Backend = WorkerBackend(name, own, self.python, self.hang_timeout)
            else:
                backend = create_backend(name, own)
            cleanup.callback(backend.close)
            return backend

        first = open_copy(0)
        with loading(f"the {name} backend cannot describe {options.file.name}"):
            description = first.describe()
        others = map(open_copy, range(1, self.instance_count or description.copies))
        return [first, *others], description


def known_parameters(backend: str) -> tuple[str, ...]:
    return BACKENDS[backend].parameters + _COMMON_PARAMETERS


def unknown_parameters(backend: str, parameters: Mapping[str, str]) -> list[str]:
    known = known_parameters(backend)
    return sorted(
        key for key in parameters if not any(fnmatch.fnmatchcase(key, pattern) for pattern in known)
    )
