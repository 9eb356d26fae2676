"""mosec advises two stages, but one stage does not have to pass the pixels between processes."""

import io
from typing import Any

import numpy as np
from mosec import Server, Worker
from PIL import Image

from benchmarks.server.apps.photo_steps import postprocess, preprocess
from benchmarks.server.apps.shared import SETTINGS, load_card


class Preprocess(Worker):  # type: ignore[misc]
    def deserialize(self, data: bytes) -> bytes:
        return data

    def forward(self, data: bytes) -> Any:
        return preprocess(Image.open(io.BytesIO(data)), SETTINGS["draft"])


class Classify(Worker):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__()
        self.card = load_card()

    def forward(self, data: list[Any]) -> list[Any]:
        return [postprocess(logits, SETTINGS["labels"]) for logits in self.card(np.stack(data))]


class PreprocessAndClassify(Preprocess, Classify):
    def forward(self, data: Any) -> list[Any]:
        return Classify.forward(self, [Preprocess.forward(self, each) for each in data])


if __name__ == "__main__":
    server = Server()
    if SETTINGS["two_stages"]:
        server.append_worker(Preprocess)
    server.append_worker(
        Classify if SETTINGS["two_stages"] else PreprocessAndClassify,
        max_batch_size=SETTINGS["max_batch_size"],
        max_wait_time=SETTINGS["max_delay_ms"],
    )
    server.run()
