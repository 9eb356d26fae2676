"""Ray Serve, on a Ray cluster of one node inside each pod."""

from npuserve.render.runtimes.base import Server, refuse_fields, unsupported
from npuserve.render.runtimes.wrapped import wrapped_server
from npuserve.render.variants import Variant
from npuserve.settings import Settings


def render(variant: Variant, settings: Settings) -> Server:
    if application := variant.runtime.application:
        if ":" not in application:
            advice = f"Write it as module:name, such as {application}:app."
            raise unsupported(variant, "runtime.application", advice)
        refuse_fields(
            variant,
            "batching.enabled",
            "batching.maxBatchSize",
            "batching.maxDelay",
            "batching.buckets",
            "batching.lengths",
            "batching.preferredBatchSizes",
            "batching.maxQueueSize",
            advice="Your own application batches and queues in its code, with @serve.batch and "
            "max_queued_requests. Remove the field.",
        )
    # Ray's object store lives in shared memory, of which a container has only 64 MiB by default.
    return wrapped_server(variant, memory="1Gi", shared_memory="2Gi")
