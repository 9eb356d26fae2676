"""The encoder behind BentoML, as the folder's settings.json configures it."""

import json
import os
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
from tokenizers import Padding, Tokenizer, Truncation

import bentoml

_FOLDER = Path(os.environ["BENCHMARK_FOLDER"])
_SETTINGS = json.loads((_FOLDER / "settings.json").read_text())
_ARTIFACT = Path(_SETTINGS["artifact"])


@bentoml.service(logging={"access": {"enabled": False}})
class Embedder:
    def __init__(self) -> None:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = options.inter_op_num_threads = 1
        self._session = onnxruntime.InferenceSession(_ARTIFACT / "onnx/model.onnx", options)
        tokenizer = Tokenizer.from_file(_ARTIFACT / "tokenizer.json")
        tokenizer.padding, tokenizer.truncation = Padding(), Truncation(256)
        self._tokenizer = tokenizer.compile()

    # The latency is a limit past which it refuses requests, so it is out of reach.
    @bentoml.api(batchable=True, max_batch_size=_SETTINGS["batch"], max_latency_ms=60_000)  # type: ignore[untyped-decorator]
    def embed(self, texts: list[str]) -> np.ndarray:
        vectors, size = np.empty((len(texts), 384), np.float32), _SETTINGS["run"]
        order = np.argsort([len(text) for text in texts])
        for start in range(0, len(texts), size):
            rows = order[start : start + size]
            vectors[rows] = self._run([texts[row] for row in rows])
        return vectors

    def _run(self, texts: list[str]) -> Any:
        encoded = self._tokenizer.encode_batch(texts)
        ids, mask = (
            np.array([e.ids for e in encoded]),
            np.array([e.attention_mask for e in encoded]),
        )
        inputs = {"input_ids": ids, "attention_mask": mask, "token_type_ids": 0 * ids}
        sums = (mask[:, None].astype(np.float32) @ self._session.run(None, inputs)[0])[:, 0]
        return sums / np.linalg.norm(sums, axis=1, keepdims=True)
