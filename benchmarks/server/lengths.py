"""How full a simulated card's batches are when callers send three lengths."""

import json
import tempfile
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from statistics import median

from onnx import helper

from benchmarks.report import median_and_range
from benchmarks.server.builtin import CardStats, sample_card, serve
from benchmarks.server.calls import check_answer, check_answers, open_inference
from benchmarks.server.load import apply_http_load
from benchmarks.server.peers import PEERS, launch_triton
from benchmarks.server.processes import Command, running
from benchmarks.server.workloads import Workload
from npuserve.api.base import Json
from tests.support import tiny_models

_CALLERS = 32
_BUCKETS, _LENGTHS = [1, 4, 8], [32, 64, 128]
_LATENCY_MS = 10
_WORKLOADS = [Workload(f"length {n}", "", "json", 8, True, (n,), n) for n in (20, 50, 100)]


def measure_lengths(rounds: int, seconds: int) -> Iterator[str]:
    lengths = {"buckets": _LENGTHS, "outputs": [{"name": "y"}]}
    servers: dict[str, Callable[[Path], Command]] = {
        "npuserve, with `lengths`": partial(_npuserve, batching={"lengths": lengths}),
        "npuserve, without `lengths`": partial(_npuserve, batching={}),
        "Triton": partial(_triton, ragged=False),
        "Triton, ragged": partial(_triton, ragged=True),
    }
    stats: dict[str, list[CardStats]] = {title: [] for title in servers}
    for _ in range(rounds):
        for title, launch in servers.items():
            stats[title].append(_measure(launch, seconds))
    rates = {title: [each.rows / each.seconds for each in runs] for title, runs in stats.items()}
    yield "| Server | Rows a batch (range) | Requests/s (range) | Ratio to Triton |"
    yield "|---|--:|--:|--:|"
    for title, runs in stats.items():
        rows = median_and_range([each.rows / each.batches for each in runs], 2)
        ratio = median(rates[title]) / median(rates["Triton"])
        yield f"| {title} | {rows} | {median_and_range(rates[title])} | {ratio:.2f} |"


def _measure(launch: Callable[[Path], Command], seconds: int) -> CardStats:
    calls = [open_inference(workload, workload.sample(0)) for workload in _WORKLOADS]
    with tempfile.TemporaryDirectory() as name, ThreadPoolExecutor() as pool:
        folder = Path(name)
        _write_model(folder / "model.onnx")
        with running(
            launch(folder), folder, lambda: check_answer(open_inference, _WORKLOADS[0], 0)
        ):
            (stats,) = sample_card(partial(apply_http_load, calls, _CALLERS), seconds)
            list(pool.map(partial(check_answers, open_inference), _WORKLOADS))
    return stats


def _write_model(path: Path) -> None:
    x, y = (tiny_models.tensor(name, "FP32", [None, None]) for name in "xy")
    tiny_models.save(path, [helper.make_node("Add", ["x", "x"], ["y"])], [x], [y])


def _npuserve(folder: Path, batching: Json) -> Command:
    return serve(
        folder,
        folder / "model.onnx",
        accelerator={"type": "simulated-npu"},
        runtime={"parameters": {"latency": f"{_LATENCY_MS}ms"}},
        batching={"buckets": _BUCKETS} | batching,
    )


def _triton(folder: Path, ragged: bool) -> Command:
    version = folder / "repository/m/1"
    version.mkdir(parents=True)
    (version.parent / "config.pbtxt").write_text(f"""
        backend: "python"
        max_batch_size: {_BUCKETS[-1]}
        input {{ name: "x" data_type: TYPE_FP32 dims: -1 allow_ragged_batch: {ragged} }}
        output {{ name: "y" data_type: TYPE_FP32 dims: -1 }}
        instance_group {{ kind: KIND_CPU count: 1 }}
        dynamic_batching {{}}
    """)
    settings = {"buckets": _BUCKETS, "lengths": _LENGTHS, "latency": _LATENCY_MS / 1e3}
    (folder / "settings.json").write_text(json.dumps(settings))
    return launch_triton(PEERS["triton"].install(), folder, version, "triton_lengths_app.py")
