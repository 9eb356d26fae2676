"""Writes reference.json, which names the releases that it was written with.

The tests do not install PyTorch. In an environment with sentence-transformers, run
`python -m tests.support.encoders.reference` from the repository's root.
"""

import json
import tempfile
from importlib.metadata import version
from pathlib import Path

from huggingface_hub import snapshot_download
from sentence_transformers import CrossEncoder, SentenceTransformer

from tests.support.encoders import cases


def rounded(array):
    return array.astype(float).round(6).tolist()


embedder, reranker = SentenceTransformer(cases.EMBEDDER), CrossEncoder(cases.RERANKER)
with tempfile.TemporaryDirectory() as name:
    published, folder = Path(snapshot_download(cases.EMBEDDER)), Path(name)
    cases.copy_settings(published, folder)
    (folder / "model.safetensors").symlink_to(published / "model.safetensors")
    cases.make_unusual(folder)
    unusual = SentenceTransformer(name).encode(cases.TEXTS)
answers = {
    "releases": {
        each: version(each) for each in ("sentence-transformers", "transformers", "torch")
    },
    "tokens": embedder.preprocess(cases.TEXTS)["attention_mask"].sum(dim=1).tolist(),
    "embeddings": rounded(embedder.encode(cases.TEXTS)),
    "unusual": rounded(unusual[:, :: cases.UNUSUAL_STEP]),
    "scores": [
        rounded(reranker.predict([(query, each) for each in cases.DOCUMENTS]))
        for query in (cases.QUERY, cases.LONG_QUERY)
    ],
}
lines = [f"{json.dumps(key)}: {json.dumps(value)}" for key, value in answers.items()]
cases.ANSWERS.write_text("{\n" + ",\n".join(lines) + "\n}\n")
