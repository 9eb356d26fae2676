"""Our own server: started from a manifest, and asked what its card has done."""

import json
import sys
import time
from dataclasses import astuple, dataclass
from pathlib import Path

import requests

from benchmarks.server.calls import HTTP_ADDRESS
from benchmarks.server.processes import Launch
from npuserve.api.base import Json


@dataclass(frozen=True)
class CardWork:
    seconds: float
    seconds_in_calls: float
    batches: int
    rows: int


def serve(folder: Path, artifact: Path, **spec: Json) -> Launch:
    """Writes a manifest for the model `m` into the folder in which the server will run."""
    manifest = {
        "apiVersion": "npuserve.io/v1alpha1",
        "kind": "InferenceModel",
        "metadata": {"name": "m"},
        "spec": {"artifact": {"uri": "s3://models/m/"}} | spec,
    }
    (folder / "model.yaml").write_text(json.dumps(manifest))
    npuserve = Path(sys.executable).with_name("npuserve")
    return Launch([npuserve, "serve", "-f", "model.yaml", artifact])


def watch_card(seconds: int) -> CardWork:
    before = astuple(_work_so_far())
    time.sleep(seconds)
    after = astuple(_work_so_far())
    return CardWork(*(end - start for start, end in zip(before, after, strict=True)))


def _work_so_far() -> CardWork:
    """Its clock stands at the latest answer, so that it times exactly the batches counted."""
    reply = requests.get(f"http://{HTTP_ADDRESS}/v2/models/m/stats", timeout=30)
    (stats,) = reply.json()["model_stats"]
    return CardWork(
        seconds=stats["last_inference"] / 1e3,
        seconds_in_calls=sum(batch["compute_infer"]["ns"] for batch in stats["batch_stats"]) / 1e9,
        batches=stats["execution_count"],
        rows=stats["inference_count"],
    )
