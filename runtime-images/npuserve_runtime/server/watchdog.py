"""Ends a server that only a restart can help, without waiting for a liveness probe to begin."""

import asyncio
import os
from collections.abc import Sequence
from typing import Any

from npuserve_runtime.contract.failure import Failure, report_failure
from npuserve_runtime.contract.reasons import Reason
from npuserve_runtime.server.core.model import ServedModel

_PATIENCE_SECONDS = 30


async def watch_until(stop: asyncio.Future[Any], models: Sequence[ServedModel]) -> None:
    seconds_dead = 0
    while not stop.done():
        dead = next((model for model in models if not model.live), None)
        seconds_dead = seconds_dead + 1 if dead else 0
        if dead and seconds_dead > _PATIENCE_SECONDS:
            report_failure(cause_of_death(dead))
            # An orderly exit would wait for the thread that hangs.
            os._exit(1)
        await asyncio.wait([stop], timeout=1)


def cause_of_death(model: ServedModel) -> Failure:
    loaded = model.loaded
    if model.hung:
        return Failure(
            Reason.DEVICE_HUNG,
            f"a device call of model '{loaded.name}' did not return within "
            f"{loaded.hang_timeout:g} s. Check the card, or raise "
            f"runtime.parameters.hang_timeout if batches do take that long",
        )
    if loaded.processing and loaded.processing.hung:
        return Failure(
            Reason.HANDLER_FAILED,
            f"a step of the handler of '{loaded.name}' outlasted runtime.parameters.hang_timeout",
        )
    return Failure(
        Reason.WORKER_FAILED, f"a lost worker of model '{loaded.name}' cannot be replaced"
    )
