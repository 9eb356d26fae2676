"""What a server needs of anything that it serves."""

import contextlib
import logging
import re
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Protocol, Self

from tritonclient.grpc.model_config_pb2 import ModelConfig

from npuserve_runtime.backends.base import Arrays
from npuserve_runtime.batching.request import PendingRequest, RequestContext
from npuserve_runtime.batching.statistics import Statistics
from npuserve_runtime.contract.failure import Failure, Reason
from npuserve_runtime.models.loaded import LoadedModel
from npuserve_runtime.models.policy import BatchingPolicy
from npuserve_runtime.models.signature import Signature
from npuserve_runtime.sdk.handler import Request, Response

_log = logging.getLogger(__name__)

Endpoint = Callable[[Request, RequestContext], Awaitable[Response]]


@dataclass(frozen=True)
class Route:
    """For requests that are not of the inference protocol."""

    method: str
    # Matches the whole path. Its named groups become `Request.path_params`.
    path: re.Pattern[str]
    endpoint: Endpoint

    @classmethod
    def at(cls, method: str, path: str, endpoint: Endpoint) -> Self:
        return cls(method, re.compile(re.escape(path)), endpoint)


@dataclass(frozen=True, kw_only=True)
class ModelInfo:
    name: str
    version: str = "1"
    # As model metadata and the configuration route name them.
    platform: str
    backend: str
    signature: Signature
    policy: BatchingPolicy
    # How many device calls can run at once. For a pipeline on cards, the cards.
    instance_count: int
    # Where it runs, for a person.
    placement: str
    # What a person should know of how it is served, by topic.
    notes: Mapping[str, str] = field(default_factory=dict)
    # Only where it has a Triton configuration of its own. The server derives one for the others.
    triton_config: ModelConfig | None = None


class Engine(Protocol):
    """It may be built and warmed in any thread. It then belongs to the loop that calls `submit`."""

    info: ModelInfo
    # The first that matches answers.
    routes: Sequence[Route]
    # The compiled models that it runs, which the server warms before it is ready.
    models: Sequence[LoadedModel]

    def submit(self, inputs: Arrays, context: RequestContext) -> PendingRequest:
        """Takes inputs that fit the signature, or raises QueueFull: `await request.outputs`."""

    def fault(self) -> Failure | None:
        """Why only a restart can help, if that is so. Each call may log it again."""

    @property
    def queue_depth(self) -> int: ...

    @property
    def busy_seconds(self) -> float:
        """Summed over what `info.instance_count` counts."""

    @property
    def statistics(self) -> Statistics: ...

    def drain(self) -> None:
        """From now on no request waits for a batch to fill."""

    async def close(self) -> None:
        """Refuses new requests, finishes the accepted ones, and lets go of the devices."""


def warm_up(engine: Engine) -> None:
    """Only the compiled models: made-up input would mean nothing to a user's own code."""
    for model in engine.models:
        model.warm_up()


@contextlib.contextmanager
def failing_to_load() -> Iterator[None]:
    """Lets nothing out but `Failure`."""
    try:
        yield
    except Failure:
        raise
    except (Exception, SystemExit) as error:
        _log.exception("the model failed to load")
        raise Failure(Reason.MODEL_LOAD_FAILED, f"{type(error).__name__}: {error}") from error


def diagnose(
    name: str,
    *,
    stage: str = "",
    workers_healthy: bool,
    longest_call: float = 0.0,
    hang_timeout: float | None = None,
) -> Failure | None:
    """`hang_timeout` is None where a worker process recovers by itself."""
    what = f"the stage {stage} of model '{name}'" if stage else f"model '{name}'"
    if hang_timeout is not None and longest_call > hang_timeout:
        return Failure(
            Reason.DEVICE_HUNG,
            f"a device call of {what} did not return within {hang_timeout:g} s. Check the card, or"
            f" raise {_hang_parameter(stage)} if batches do take that long",
        )
    if not workers_healthy:
        return Failure(Reason.WORKER_FAILED, f"a lost worker of {what} cannot be replaced")
    return None


def hung_code(what: str, name: str, hang_timeout: float, stage: str = "") -> Failure:
    """For the user's own Python, where no card is at fault."""
    message = f"{what} of model '{name}' outlasted {_hang_parameter(stage)}, {hang_timeout:g} s"
    _log.error("%s", message)
    return Failure(Reason.HANDLER_FAILED, message)


def _hang_parameter(stage: str) -> str:
    return f"runtime.parameters.{stage and f'{stage}.'}hang_timeout"
