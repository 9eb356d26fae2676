"""The photographs that are sent, the model that stands in for ResNet, and the right answers."""

import io
from dataclasses import dataclass
from importlib.resources import files
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
from onnx import helper
from PIL import Image

from benchmarks.server.apps.photo_steps import preprocess, softmax
from benchmarks.server.workloads import Floats
from hack.common import ROOT, HackError
from tests.support import tiny_models

EXAMPLE = ROOT / "examples/resnet50"
LABELS = [f"class {number}" for number in range(1000)]

_PHONE_SIZE, _PHONE_QUALITY = (4032, 3024), 85
# The model's features are the means of four bands in each of the three colours.
_FEATURES = 12
_WEIGHTS = np.random.default_rng(0).normal(size=(_FEATURES, len(LABELS))).astype(np.float32)
# Decoding at a reduced size gives slightly different pixels.
_TOLERANCE = 0.05


@dataclass(frozen=True)
class Photograph:
    jpeg: bytes
    # Of every label, after decoding in full.
    scores: Floats

    @classmethod
    def of(cls, jpeg: bytes) -> "Photograph":
        pixels = preprocess(Image.open(io.BytesIO(jpeg)), draft=False)
        return cls(jpeg, softmax(pixels.reshape(_FEATURES, -1).mean(axis=1) @ _WEIGHTS))

    def check(self, answer: Any) -> None:
        """Compares scores, since two labels that nearly tie may change places."""
        best = np.sort(self.scores)[::-1][:3]
        claimed = [each["score"] for each in answer["top"]]
        actual = [self.scores[LABELS.index(each["label"])] for each in answer["top"]]
        if not np.allclose([claimed, actual], best, rtol=_TOLERANCE, atol=0):
            raise HackError(f"a wrong answer for a photograph whose scores are {best}: {answer}")


def web_photographs() -> list[Photograph]:
    samples = files("sklearn.datasets.images")
    originals = EXAMPLE / "photo.jpg", samples / "china.jpg", samples / "flower.jpg"
    return [Photograph.of(file.read_bytes()) for file in originals]


def phone_photographs() -> list[Photograph]:
    return [Photograph.of(_tiled(photograph.jpeg)) for photograph in web_photographs()]


def _tiled(jpeg: bytes) -> bytes:
    """Enlarging would leave no fine detail, and give a file that is too quick to decode."""
    tile, whole = Image.open(io.BytesIO(jpeg)), Image.new("RGB", _PHONE_SIZE)
    for corner in product(range(0, whole.width, tile.width), range(0, whole.height, tile.height)):
        whole.paste(tile, corner)
    file = io.BytesIO()
    whole.save(file, "JPEG", quality=_PHONE_QUALITY)
    return file.getvalue()


def write_model(path: Path) -> None:
    """It has ResNet's shapes but almost none of its work, which a real card would do."""
    nodes = [
        helper.make_node("Reshape", ["x", "shape"], ["bands"]),
        helper.make_node("ReduceMean", ["bands"], ["features"], axes=[2], keepdims=0),
        helper.make_node("MatMul", ["features", "weights"], ["logits"]),
    ]
    x = tiny_models.tensor("x", "FP32", [None, 3, 224, 224])
    logits = tiny_models.tensor("logits", "FP32", [None, len(LABELS)])
    constants = {"shape": np.array([0, _FEATURES, -1]), "weights": _WEIGHTS}
    tiny_models.save(path, nodes, [x], [logits], constants)
