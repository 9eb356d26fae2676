"""Stand-ins for what only a cluster knows."""

from npuserve.accelerators import Classes, with_shipped
from npuserve.api.accelerator_class import AcceleratorClassSpec
from npuserve.settings import Settings

MARK = "PLACEHOLDER"
DIGEST = f"sha256:{MARK}"
# For a class that we cannot see. It refuses nothing that the real one might allow.
ANY_CLASS = AcceleratorClassSpec(
    resource_name="unknown.example/npu",
    product_label="unknown.example/product",
    driver_version_labels=[f"unknown.example/driver-{place}" for place in range(4)],
    images={"custom": f"{MARK}/custom"},
)


def placeholder_settings(classes: Classes) -> Settings:
    """As if the chart named an image for every runtime, with every vendor's SDK."""
    runtimes = list(Settings().images)
    with_sdk = [name for name, spec in with_shipped(classes).items() if spec.sdk]
    return Settings(
        utility_image=f"{MARK}/operator",
        images={runtime: f"{MARK}/{runtime}" for runtime in runtimes},
        class_images={
            name: {runtime: f"{MARK}/{runtime}-{name}" for runtime in runtimes} for name in with_sdk
        },
    )
