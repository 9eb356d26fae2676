"""Asks a batcher or an engine as the server would."""

import math
import time

from npuserve_runtime.batching.request import RequestContext


def submit(engine, inputs, timeout=None):
    """`timeout` is the caller's own."""
    return engine.submit(inputs, RequestContext(deadline=time.monotonic() + (timeout or math.inf)))


async def infer(engine, inputs):
    return await submit(engine, inputs).outputs
