"""Measures the table of docs/benchmarks/pipelines.md."""

import argparse
import json
import shutil
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from statistics import median

from benchmarks.pipelines import handlers
from benchmarks.report import Report
from benchmarks.server.builtin import sample_card, serve
from benchmarks.server.calls import Call
from benchmarks.server.load import apply_load
from benchmarks.server.processes import Command, isolate, running
from hack.common import HackError, reporting_errors
from hack.tools import tool
from tests.support import tiny_models

_BATCHES_IN_FLIGHT = 4


@dataclass(frozen=True)
class Setup:
    title: str
    handler: str
    in_worker: bool = False


_SETUPS = (
    Setup("In the model's `predict`", "Sequential"),
    Setup("A pipeline stage, in a thread", "Overlapped"),
    Setup("A pipeline stage, in a worker", "Overlapped", in_worker=True),
)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seconds", type=int, default=2, help="measured in each round")
    report = Report("pipelines", parser)
    options = report.options
    tool("wrk")
    isolate()
    report.table("utilization", _table(options.rounds, options.seconds))


def _table(rounds: int, seconds: int) -> Iterator[str]:
    results = {setup: _run(setup, rounds, seconds) for setup in _SETUPS}
    yield "| Preprocessing | Rows a request | Card busy | Rows a second | Ratio to `predict` |"
    yield "|---|--:|--:|--:|--:|"
    for rows, (_, baseline) in results[_SETUPS[0]].items():
        for setup in _SETUPS:
            busy, rate = results[setup][rows]
            yield f"| {setup.title} | {rows} | {busy:.1%} | {rate:.0f} | {rate / baseline:.2f} |"


def _run(setup: Setup, rounds: int, seconds: int) -> dict[int, tuple[float, float]]:
    """By the rows of a request, the medians of the card's busy share and of the rows a second."""
    results = {}
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        with running(_prepare(folder, setup), folder, _check_answer):
            for rows in handlers.ROWS, 1:
                clients = _BATCHES_IN_FLIGHT * handlers.ROWS // rows
                samples = sample_card(partial(apply_load, _call(rows), clients), seconds, rounds)
                results[rows] = (
                    median(each.busy_share(handlers.CARD_SECONDS) for each in samples),
                    median(each.rows / each.seconds for each in samples),
                )
            _check_answer()
    return results


def _prepare(folder: Path, setup: Setup) -> Command:
    artifact = folder / "artifact"
    artifact.mkdir()
    shutil.copy(handlers.__file__, artifact)
    tiny_models.affine(artifact / "model.onnx")
    parameters = {"latency": f"{handlers.CARD_SECONDS}s", "prepare.worker": str(setup.in_worker)}
    return serve(
        folder,
        artifact,
        accelerator={"type": "simulated-npu"},
        runtime={"handler": f"handlers:{setup.handler}", "parameters": parameters},
        batching={"buckets": [handlers.ROWS]},
    )


def _call(rows: int) -> Call:
    tensor = {"name": "x", "datatype": "FP32", "shape": [rows, 4], "data": [0, 1, 2, 3] * rows}
    body = json.dumps({"inputs": [tensor]}).encode()
    return Call("/v2/models/m/infer", body, lambda reply: json.loads(reply)["outputs"][0]["data"])


def _check_answer() -> None:
    call = _call(1)
    if (answer := call.read(call.send())) != [1, 3, 5, 7]:
        raise HackError(f"the answer is {answer}")


if __name__ == "__main__":
    with reporting_errors():
        main()
