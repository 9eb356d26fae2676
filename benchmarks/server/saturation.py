"""How busy a simulated card stays when there is more load than it can take."""

import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from benchmarks.server.builtin import CardWork, serve, watch_card
from benchmarks.server.calls import check_answer, check_answers, open_inference
from benchmarks.server.load import apply_load
from benchmarks.server.processes import running
from benchmarks.server.workloads import WORKLOADS, Workload

_LATENCY_MS = 10
_BATCHES_IN_FLIGHT = 4
# Each workload with the size of its one bucket.
_CASES = {
    "Small JSON": (WORKLOADS["json"], 32),
    "Small gRPC": (WORKLOADS["grpc"], 32),
    "602 kB tensors over HTTP": (WORKLOADS["tensor"], 8),
}


def saturate(seconds: int) -> Iterator[str]:
    yield "| Work | Bucket | Card busy | In device calls | Rows a batch |"
    yield "|---|--:|--:|--:|--:|"
    for title, (workload, bucket) in _CASES.items():
        work = _measure(workload, bucket, seconds)
        # From the number of batches, so that no overhead counts as the card's work.
        busy = work.batches * _LATENCY_MS / 1e3 / work.seconds
        in_calls, rows = work.seconds_in_calls / work.seconds, work.rows / work.batches
        yield f"| {title} | {bucket} | {busy:.1%} | {in_calls:.1%} | {rows:.1f} |"


def _measure(workload: Workload, bucket: int, seconds: int) -> CardWork:
    call = open_inference(workload, workload.sample(0))
    with tempfile.TemporaryDirectory() as name, ThreadPoolExecutor() as pool:
        folder = Path(name)
        workload.write_model(folder / "model.onnx")
        launch = serve(
            folder,
            folder / "model.onnx",
            accelerator={"type": "simulated-npu"},
            runtime={"parameters": {"latency": f"{_LATENCY_MS}ms"}},
            batching={"buckets": [bucket]},
        )
        with running(launch, folder, lambda: check_answer(open_inference, workload, 0)):
            load = pool.submit(
                apply_load, call, _BATCHES_IN_FLIGHT * bucket, seconds + 2, folder, unbroken=True
            )
            time.sleep(1)
            work = watch_card(seconds)
            load.result()
            check_answers(open_inference, workload)
    return work
