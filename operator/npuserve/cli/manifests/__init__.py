"""Reads manifests as kubectl does, and validates them as the API server and operator would."""

from npuserve.cli.manifests.loading import load_models, load_only_model

__all__ = ["load_models", "load_only_model"]
