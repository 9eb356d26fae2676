"""BentoML, with our batching in front of each batchable method."""

from npuserve.render.runtimes.base import Server, refuse_fields
from npuserve.render.runtimes.wrapped import wrapped_server
from npuserve.render.variants import Variant
from npuserve.settings import Settings


def render(variant: Variant, settings: Settings) -> Server:
    if variant.runtime.application:
        refuse_fields(
            variant,
            "batching.buckets",
            "batching.lengths",
            advice="Only your own service knows how to pad what its methods take. Pad there, "
            "and set batching.preferredBatchSizes instead.",
        )
    return wrapped_server(variant, memory="384Mi")
