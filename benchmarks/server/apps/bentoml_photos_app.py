from typing import Any

import numpy as np
from PIL.Image import Image

import bentoml
from benchmarks.server.apps.photo_steps import postprocess, preprocess
from benchmarks.server.apps.shared import SETTINGS, load_card


@bentoml.service(logging={"access": {"enabled": False}})
class Classifier:
    def __init__(self) -> None:
        self.card = load_card()

    @bentoml.api(batchable=True, max_batch_size=SETTINGS["max_batch_size"])  # type: ignore[untyped-decorator]
    def classify(self, images: list[Image]) -> list[dict[str, Any]]:
        batch = np.stack([preprocess(image, SETTINGS["draft"]) for image in images])
        return [postprocess(logits, SETTINGS["labels"]) for logits in self.card(batch)]
