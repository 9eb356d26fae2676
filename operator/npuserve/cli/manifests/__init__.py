"""Reads manifests as kubectl does, and judges them as the API server and the operator would."""

from pathlib import Path

from npuserve.api.model import InferenceModel
from npuserve.cli.manifests.loading import Manifests, read_manifests
from npuserve_runtime.contract.failure import Failure
from npuserve_runtime.contract.reasons import CommandReason

__all__ = ["Manifests", "load_models", "load_only_model", "read_manifests"]


def load_models(path: Path) -> list[InferenceModel]:
    """Every InferenceModel in a file. Raises Failure with each mistake and its line."""
    manifests = read_manifests([str(path)])
    manifests.raise_for_errors()
    return [model for _, model in manifests.models]


def load_only_model(path: Path) -> InferenceModel:
    models = load_models(path)
    if len(models) != 1:
        raise Failure(
            CommandReason.INVALID_MANIFEST,
            f"{path} must hold one InferenceModel, and has {len(models)}",
        )
    return models[0]
