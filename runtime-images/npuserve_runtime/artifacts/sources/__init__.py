"""One module for each URI scheme. Each is imported on demand, as their libraries load slowly."""

import importlib

from npuserve_runtime.artifacts.sources.base import Source
from npuserve_runtime.artifacts.sources.chosen import ChosenFiles
from npuserve_runtime.contract.artifact_request import ArtifactRequest


def open_source(request: ArtifactRequest) -> Source:
    source: Source = importlib.import_module(f"{__name__}.{request.uri.scheme}").connect(request)
    return ChosenFiles(source, request.choice) if request.choice else source
