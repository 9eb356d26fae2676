"""How busy a simulated card stays when there is more load than it can take."""

import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from benchmarks.server.builtin import CardStats, sample_card, serve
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


def measure_saturation(seconds: int) -> Iterator[str]:
    yield "| Workload | Bucket | Card busy | In device calls | Rows a batch |"
    yield "|---|--:|--:|--:|--:|"
    for title, (workload, bucket) in _CASES.items():
        stats = _measure(workload, bucket, seconds)
        busy = stats.busy_share(_LATENCY_MS / 1e3)
        in_calls, rows = stats.seconds_in_calls / stats.seconds, stats.rows / stats.batches
        yield f"| {title} | {bucket} | {busy:.1%} | {in_calls:.1%} | {rows:.1f} |"


def _measure(workload: Workload, bucket: int, seconds: int) -> CardStats:
    call = open_inference(workload, workload.sample(0))
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        workload.write_model(folder / "model.onnx")
        command = serve(
            folder,
            folder / "model.onnx",
            accelerator={"type": "simulated-npu"},
            runtime={"parameters": {"latency": f"{_LATENCY_MS}ms"}},
            batching={"buckets": [bucket]},
        )
        with running(command, folder, lambda: check_answer(open_inference, workload, 0)):
            load = partial(apply_load, call, _BATCHES_IN_FLIGHT * bucket, continuous=True)
            (stats,) = sample_card(load, seconds)
            check_answers(open_inference, workload)
    return stats
