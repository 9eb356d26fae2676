"""Throughput, CPU, memory and start-up of each server, taking turns."""

import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import median

from benchmarks.report import median_and_range
from benchmarks.server.calls import Call, check_answer, check_answers
from benchmarks.server.load import apply_load
from benchmarks.server.peers import Peer
from benchmarks.server.processes import RunningServer, running
from benchmarks.server.workloads import Workload
from benchmarks.usage import cpu_seconds, pss_mib
from hack.common import progress

_WARM_UP_SECONDS = 1


@dataclass(frozen=True)
class Measurement:
    requests_per_second: float
    cpu_microseconds: float
    memory_mib: float
    start_seconds: float


def measure(peer: Peer, workload: Workload, seconds: int, windows: int) -> list[Measurement]:
    call = peer.build_call(workload, workload.sample(0))
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        command = peer.prepare(folder, workload)
        with running(command, folder, lambda: check_answer(peer.build_call, workload, 0)) as server:
            check_answers(peer.build_call, workload)
            apply_load(call, workload.concurrency, _WARM_UP_SECONDS)
            measurements = [
                _window(server, call, workload.concurrency, seconds) for _ in range(windows)
            ]
            check_answers(peer.build_call, workload)
    return measurements


def _window(server: RunningServer, call: Call, concurrency: int, seconds: int) -> Measurement:
    # This waits behind the requests that the previous load left unanswered.
    call.send()
    cpu_before = cpu_seconds(server.pid)
    load = apply_load(call, concurrency, seconds)
    cpu_used = cpu_seconds(server.pid) - cpu_before
    return Measurement(
        load.rate, cpu_used / load.requests * 1e6, pss_mib(server.pid), server.start_seconds
    )


def compare_servers(
    peers: Sequence[Peer], workloads: Sequence[Workload], rounds: int, seconds: int
) -> Iterator[str]:
    yield (
        "| Workload | Server | Requests/s (range) | Ratio to Triton "
        "| CPU µs/request | MiB | Start, s |"
    )
    yield "|---|---|--:|--:|--:|--:|--:|"
    for workload in workloads:
        runs: dict[Peer, list[Measurement]] = {
            peer: [] for peer in peers if workload.name not in peer.skips
        }
        for number in range(rounds):
            for peer, own in runs.items():
                if len(own) < rounds:
                    progress(f"{workload.name}: {peer.name}, round {number + 1} of {rounds}")
                    own.extend(measure(peer, workload, seconds, rounds if peer.starts_once else 1))
        triton = next((runs[peer] for peer in runs if peer.name == "triton"), None)
        for index, (peer, own) in enumerate(runs.items()):
            yield f"| {'' if index else workload.title} | {peer.title} | {_cells(own, triton)} |"


def _cells(runs: list[Measurement], triton: list[Measurement] | None) -> str:
    rates = [run.requests_per_second for run in runs]
    ratio = ""
    if triton:
        ratio = f"{median(rates) / median(run.requests_per_second for run in triton):.2f}"
    cells = [
        median_and_range(rates),
        ratio,
        f"{median(run.cpu_microseconds for run in runs):,.0f}",
        f"{median(run.memory_mib for run in runs):,.0f}",
        f"{median(run.start_seconds for run in runs):.1f}",
    ]
    return " | ".join(cells)
