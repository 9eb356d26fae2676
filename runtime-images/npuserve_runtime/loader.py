"""Loads an artifact, whichever of the three kinds it is."""

from pathlib import Path

from npuserve_runtime.athenaserving.loading import find_wrapper, load_wrapper
from npuserve_runtime.config import ServingConfig
from npuserve_runtime.models.loaded import LoadedModel
from npuserve_runtime.models.loading import load_models
from npuserve_runtime.models.repository import artifact_root
from npuserve_runtime.pipelines.loading import find_pipeline, load_pipeline


def load_artifact(path: Path, config: ServingConfig) -> list[LoadedModel]:
    """An athenaServing wrapper, a pipeline, or else model files. Blocks, and raises `Failure`."""
    directory = artifact_root(path)
    if wrapper := find_wrapper(path, config):
        return [load_wrapper(wrapper, config.model_name or directory.name, config)]
    if pipeline := find_pipeline(directory, config):
        return [load_pipeline(pipeline, directory, config)]
    return load_models(path, config)
