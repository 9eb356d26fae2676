"""Throughput with the backend in a worker process, as a ratio to the same backend in a thread."""

import argparse
import os
import statistics
import tempfile
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from benchmarks.report import Report
from benchmarks.server.builtin import serve
from benchmarks.server.calls import check_answer, check_answers, open_inference
from benchmarks.server.load import apply_load
from benchmarks.server.processes import Command, isolate, running
from benchmarks.server.workloads import WORKLOADS
from hack.common import reporting_errors
from hack.tools import conda_environment, tool

_ARTIFACT = Path(__file__).with_name("artifact")
_WORKLOAD = replace(WORKLOADS["tensor"], client_headers=False)
# The bucket, and the cores that the server and its worker may use.
_CASES = ((1, "all"), (8, "all"), (8, "one"))
_BATCHES_IN_FLIGHT = 4
_CORES = "NPUSERVE_BENCHMARK_CORES"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seconds", type=int, default=3)
    report = Report("workers", parser)
    options = report.options
    tool("wrk")
    old_python = conda_environment("python=3.8", "numpy") / "bin" / "python"
    # Before `isolate` moves this process to the load's core.
    os.environ.setdefault(_CORES, ",".join(map(str, sorted(os.sched_getaffinity(0)))))
    isolate()
    report.table("throughput", _table(old_python, options.rounds, options.seconds))


def _table(old_python: Path, rounds: int, seconds: int) -> Iterator[str]:
    setups: dict[str, dict[str, object]] = {
        "Thread": {},
        "Worker": {"parameters": {"worker": "true"}},
        "Worker under Python 3.8": {"python": str(old_python)},
    }
    yield "| Rows a batch | Cores | Backend runs in | Rows a second | Range | Ratio to thread |"
    yield "|--:|---|---|--:|--:|--:|"
    for bucket, cores in _CASES:
        rates: dict[str, list[float]] = {setup: [] for setup in setups}
        for _ in range(rounds):
            for setup, runtime in setups.items():
                rates[setup].append(_rows_a_second(runtime, bucket, cores, seconds))
        for setup, samples in rates.items():
            rate, spread = statistics.median(samples), f"{min(samples):.0f}-{max(samples):.0f}"
            ratio = rate / statistics.median(rates["Thread"])
            yield f"| {bucket} | {cores} | {setup} | {rate:.0f} | {spread} | {ratio:.2f} |"


def _rows_a_second(runtime: dict[str, object], bucket: int, cores: str, seconds: int) -> float:
    unpin = ["taskset", "--cpu-list", os.environ[_CORES]] if cores == "all" else []
    call = open_inference(_WORKLOAD, _WORKLOAD.sample(0))
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        arguments = serve(
            folder,
            _ARTIFACT,
            runtime={"handler": "card:Card"} | runtime,
            batching={"buckets": [bucket]},
        ).arguments
        command = Command([*unpin, *arguments])
        with running(command, folder, lambda: check_answer(open_inference, _WORKLOAD, 0)):
            load = apply_load(call, _BATCHES_IN_FLIGHT * bucket, seconds)
            check_answers(open_inference, _WORKLOAD)
    return load.rate


if __name__ == "__main__":
    with reporting_errors():
        main()
