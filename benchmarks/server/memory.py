"""Whether memory stays flat over a million requests, on both protocols in turn."""

import tempfile
from collections.abc import Iterator
from itertools import cycle
from pathlib import Path

from benchmarks.server.calls import check_answer, check_answers, open_inference
from benchmarks.server.load import apply_load
from benchmarks.server.peers import PEERS
from benchmarks.server.processes import running
from benchmarks.server.workloads import WORKLOADS
from benchmarks.usage import pss_mib

_CHECKPOINTS = (100_000, 500_000, 1_000_000)
_TURN_SECONDS = 2


def measure_memory() -> Iterator[str]:
    yield "| Requests answered | MiB |"
    yield "|--:|--:|"
    workloads = WORKLOADS["json"], WORKLOADS["grpc"]
    turns, answered = cycle(workloads), 0
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        command = PEERS["npuserve"].prepare(folder, workloads[0])
        with running(
            command, folder, lambda: check_answer(open_inference, workloads[0], 0)
        ) as server:
            for checkpoint in _CHECKPOINTS:
                while answered < checkpoint:
                    workload = next(turns)
                    call = open_inference(workload, workload.sample(0))
                    answered += apply_load(call, workload.concurrency, _TURN_SECONDS).requests
                yield f"| {answered:,} | {pss_mib(server.pid):.1f} |"
            for workload in workloads:
                check_answers(open_inference, workload)
