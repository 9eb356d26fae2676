import io
import runpy
from itertools import permutations

import numpy as np
import onnxruntime
import pytest
from PIL import Image

from benchmarks.server.apps.photo_steps import postprocess, preprocess
from benchmarks.server.photographs import (
    EXAMPLE,
    LABELS,
    phone_photographs,
    web_photographs,
    write_model,
)
from hack.common import HackError
from npuserve_runtime import Request


@pytest.fixture(scope="module")
def answered(tmp_path_factory):
    """Each photograph with the answer of a peer that decodes it at a reduced size."""
    path = tmp_path_factory.mktemp("model") / "model.onnx"
    write_model(path)
    model = onnxruntime.InferenceSession(path)

    def answer(jpeg):
        pixels = preprocess(Image.open(io.BytesIO(jpeg)), draft=True)
        return postprocess(model.run(None, {"x": pixels[None]})[0][0], LABELS)

    return [(each, answer(each.jpeg)) for each in web_photographs() + phone_photographs()]


def test_a_peer_with_draft_gives_the_model_the_same_pixels_as_the_example(answered):
    handler = runpy.run_path(EXAMPLE / "handler.py")["Classifier"]()
    for photograph, _ in answered:
        (own,) = handler.preprocess(Request(photograph.jpeg))
        peers = preprocess(Image.open(io.BytesIO(photograph.jpeg)), draft=True)
        np.testing.assert_allclose(peers, own, atol=1e-5)


def test_a_reduced_decoding_passes_the_check(answered):
    for photograph, answer in answered:
        photograph.check(answer)


def test_the_answer_for_another_photograph_fails_the_check(answered):
    for (photograph, _), (_, answer) in permutations(answered, 2):
        with pytest.raises(HackError, match="a wrong answer"):
            photograph.check(answer)
