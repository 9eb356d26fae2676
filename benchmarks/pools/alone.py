"""A member that has a pool to itself, beside the same model in the plain built-in server."""

import tempfile
from collections.abc import Iterator
from pathlib import Path
from statistics import median

from benchmarks.pools.pool import CARD, CPU, pool_of
from benchmarks.report import median_and_range
from benchmarks.server.builtin import serve
from benchmarks.server.calls import HTTP_ADDRESS, check_answer, check_answers, open_inference
from benchmarks.server.load import apply_load
from benchmarks.server.processes import running
from benchmarks.server.workloads import MAX_BATCH_SIZE, MAX_DELAY_MS, WORKLOADS, Workload
from npuserve.api.base import Json

_PORT = int(HTTP_ADDRESS.partition(":")[2])
_BATCHED: Json = {"batching": {"maxBatchSize": MAX_BATCH_SIZE, "maxDelay": f"{MAX_DELAY_MS}ms"}}
_ON_CARD: Json = {"batching": {"buckets": [8]}, "runtime": {"parameters": {"latency": "2ms"}}}
_CASES: dict[str, tuple[Workload, Json, Json]] = {
    "CPU, 64 connections, batching": (WORKLOADS["json"], CPU, _BATCHED),
    "CPU, 1 connection, no batching": (WORKLOADS["single"], CPU, {"batching": {"maxBatchSize": 1}}),
    "Simulated card, 64 connections": (WORKLOADS["json"], CARD, _ON_CARD),
}


def compare_alone(rounds: int, seconds: int) -> Iterator[str]:
    yield "| Workload | In a pool, requests/s | Plain server, requests/s | Ratio |"
    yield "|---|--:|--:|--:|"
    for title, (workload, accelerator, spec) in _CASES.items():
        pooled, plain = _rates(workload, accelerator, spec, rounds, seconds)
        ratio = median(pooled) / median(plain)
        yield f"| {title} | {median_and_range(pooled)} | {median_and_range(plain)} | {ratio:.2f} |"


def _rates(
    workload: Workload, accelerator: Json, spec: Json, rounds: int, seconds: int
) -> tuple[list[float], list[float]]:
    def rate() -> float:
        check_answers(open_inference, workload)
        call = open_inference(workload, workload.sample(0))
        return apply_load(call, workload.concurrency, seconds).rate

    pooled, plain = [], []
    with tempfile.TemporaryDirectory() as name:
        folder, artifact = Path(name), Path(name, "artifact")
        workload.write_model(artifact / "model.onnx")
        command = serve(folder, artifact, accelerator=accelerator, **spec)
        for _ in range(rounds):
            with pool_of({"m": artifact}, spec, first_port=_PORT, accelerator=accelerator):
                pooled.append(rate())
            with running(command, folder, lambda: check_answer(open_inference, workload, 0)):
                plain.append(rate())
    return pooled, plain
