"""The built-in server: started from a manifest, and asked for its card's statistics."""

import json
import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import astuple, dataclass
from pathlib import Path

import requests

from benchmarks.server.calls import HTTP_ADDRESS
from benchmarks.server.processes import Command
from npuserve.api.base import Json


@dataclass(frozen=True)
class CardStats:
    seconds: float
    seconds_in_calls: float
    batches: int
    rows: int

    def busy_share(self, seconds_a_batch: float) -> float:
        """From the number of batches, so that no time of the server's own counts as the card's."""
        return self.batches * seconds_a_batch / self.seconds


def serve(folder: Path, artifact: Path, **spec: Json) -> Command:
    """Writes a manifest for the model `m` into the folder in which the server will run."""
    manifest = {
        "apiVersion": "npuserve.io/v1alpha1",
        "kind": "InferenceModel",
        "metadata": {"name": "m"},
        "spec": {"artifact": {"uri": "s3://models/m/"}} | spec,
    }
    (folder / "model.yaml").write_text(json.dumps(manifest))
    npuserve = Path(sys.executable).with_name("npuserve")
    return Command([npuserve, "serve", "-f", "model.yaml", artifact])


def sample_card(load: Callable[[int], object], seconds: int, windows: int = 1) -> list[CardStats]:
    """Runs `load` for the seconds that it is given, and leaves out the first and the last."""
    with ThreadPoolExecutor() as pool:
        loading = pool.submit(load, windows * seconds + 2)
        time.sleep(1)
        samples = [_window(seconds) for _ in range(windows)]
        loading.result()
    return samples


def _window(seconds: int) -> CardStats:
    before = astuple(_totals())
    time.sleep(seconds)
    after = astuple(_totals())
    return CardStats(*(end - start for start, end in zip(before, after, strict=True)))


def _totals() -> CardStats:
    """Its clock stands at the latest answer, so that it times exactly the batches counted."""
    reply = requests.get(f"http://{HTTP_ADDRESS}/v2/models/m/stats", timeout=30)
    (stats,) = reply.json()["model_stats"]
    return CardStats(
        seconds=stats["last_inference"] / 1e3,
        seconds_in_calls=sum(batch["compute_infer"]["ns"] for batch in stats["batch_stats"]) / 1e9,
        batches=stats["execution_count"],
        rows=stats["inference_count"],
    )
