"""Chooses the image that serves a variant."""

from npuserve.render.variants import Variant
from npuserve.settings import Settings
from npuserve_runtime.contract.failure import Failure
from npuserve_runtime.contract.reasons import Reason


def server_image(variant: Variant, settings: Settings) -> str:
    runtime, hardware, type_name = (
        variant.runtime_name,
        variant.accelerator_class,
        variant.accelerator.type,
    )
    chosen = (
        variant.runtime.image
        or hardware.images.get(runtime)
        or settings.class_images.get(type_name, {}).get(runtime)
    )
    if chosen:
        return chosen
    if runtime == "custom":
        raise Failure(Reason.NO_IMAGE, f"The custom runtime needs {variant.path}.runtime.image.")
    # The aiges backend needs its package whatever the hardware.
    sdk = hardware.sdk or ("aiges" if variant.runtime.backend == "aiges" else None)
    if sdk:
        raise Failure(
            Reason.NO_IMAGE,
            f"No image has the {runtime} runtime with the {sdk} SDK. Build one with"
            f" `make image RUNTIME={runtime} VENDOR={sdk} BASE_IMAGE=<the vendor's image>`"
            f" and name it in the chart value classImages.{type_name}.{runtime}, or in"
            f" {variant.path}.runtime.image.",
        )
    if not settings.images.get(runtime):
        raise Failure(
            Reason.NO_IMAGE,
            f"No image is set for the {runtime} runtime. Build one with `make image"
            f" RUNTIME={runtime}` and name it in the chart's values, or in"
            f" {variant.path}.runtime.image.",
        )
    return settings.images[runtime]
