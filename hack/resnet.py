"""The ResNet-50 example's artifact, for the demo, the tests and the benchmarks."""

from pathlib import Path

from hack.common import ROOT
from hack.examples import example_artifact

EXAMPLE = ROOT / "examples" / "resnet50"
MANIFEST = EXAMPLE / "model.yaml"
PHOTO = EXAMPLE / "photo.jpg"


def resnet_artifact() -> Path:
    """A folder with model.onnx, labels.txt and handler.py. It is shared: do not change it."""
    return example_artifact("resnet50")
