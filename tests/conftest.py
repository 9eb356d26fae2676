import os

# Libraries that would otherwise call out. Subprocesses inherit these.
os.environ.update(
    AWS_EC2_METADATA_DISABLED="true",
    BENTOML_DO_NOT_TRACK="True",
    GRADIO_ANALYTICS_ENABLED="False",
    HF_HUB_DISABLE_TELEMETRY="1",
    ORT_DISABLE_TELEMETRY="1",
    RAY_USAGE_STATS_ENABLED="0",
)


def pytest_collection_modifyitems(items):
    """A test that asks for extra time starts first, or one worker would run on alone at the end."""
    items.sort(key=lambda item: not item.get_closest_marker("timeout"))
