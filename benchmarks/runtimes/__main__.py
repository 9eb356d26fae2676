"""Prints each wrapper's throughput as a ratio to its framework used directly."""

import argparse
import contextlib
import json
import os
import re
import statistics
import tempfile
from collections.abc import Iterator
from pathlib import Path

from benchmarks.report import median_and_range
from benchmarks.runtimes.servers import EXPECTED, FRAMEWORKS, Call, Contender
from hack.common import HackError, progress, reporting_errors, run, wait_until
from hack.tools import tool
from npuserve_runtime.contract import layout
from tests.support.frameworks import Sandbox, framework_python

_CONNECTIONS = 64


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5, help="0 only checks the answers")
    parser.add_argument("--seconds", type=int, default=3)
    options = parser.parse_args()
    for runtime in ("ray-serve", "bentoml", "triton"):
        framework_python(runtime)

    print("| Framework | Server | Requests a second (least-most) | Ratio |\n|---|---|--:|--:|")
    for framework, contenders_in in FRAMEWORKS.items():
        progress(f"Measuring {framework}")
        with tempfile.TemporaryDirectory() as folder:
            contenders = contenders_in(Path(folder))
            rates = _measure(contenders, options.rounds, options.seconds, Path(folder))
        for contender, own in zip(contenders, rates, strict=True) if options.rounds else ():
            figure = median_and_range(own)
            ratio = statistics.median(own) / statistics.median(rates[0])
            print(f"| {framework} | {contender.name} | {figure} | {ratio:.2f} |", flush=True)


def _measure(
    contenders: list[Contender], rounds: int, seconds: int, folder: Path
) -> list[list[float]]:
    """The servers take turns, so that a slow spell of the machine hits them alike."""
    with contextlib.ExitStack() as running:
        pairs = [(_start(contender, running), contender.call) for contender in contenders]
        rates: list[list[float]] = [[] for _ in pairs]
        for server, call in pairs if rounds else ():
            _requests_a_second(server, call, 1, folder)
        for _ in range(rounds):
            for own, (server, call) in zip(rates, pairs, strict=True):
                own.append(_requests_a_second(server, call, seconds, folder))
        for server, call in pairs:
            if not _answers_correctly(server, call):
                raise HackError(f"a wrong answer after the load:\n{server.log[-2000:]}")
    return rates


def _start(contender: Contender, running: contextlib.ExitStack) -> Sandbox:
    with _on_core(0):
        server = running.enter_context(contender.server)
    server.wait_until_ready(*contender.readiness)
    wait_until("a right answer", lambda: _answers_correctly(server, contender.call), timeout=120)
    return server


def _answers_correctly(server: Sandbox, call: Call) -> bool:
    with contextlib.suppress(OSError):
        reply = server.post(call.path, call.body)
        return reply.status == 200 and call.read_row(reply.json()) == EXPECTED
    return False


def _requests_a_second(server: Sandbox, call: Call, seconds: int, folder: Path) -> float:
    script = folder / "load.lua"
    script.write_text(
        'wrk.method = "POST"\nwrk.headers["Content-Type"] = "application/json"\n'
        f"wrk.body = [==[{json.dumps(call.body)}]==]\n"
    )
    load = ("--threads=1", f"--connections={_CONNECTIONS}", f"--duration={seconds}", "--timeout=60")
    url = f"http://127.0.0.1:{layout.HTTP_PORT}{call.path}"
    inside = ("nsenter", f"--target={server.pid}", "--net")
    with _on_core(-1):
        report = run(*inside, tool("wrk"), *load, f"--script={script}", url)
    rate = re.search(r"Requests/sec:\s*([\d.]+)", report)
    if not rate or "Non-2xx" in report or "Socket errors" in report:
        raise HackError(f"requests failed:\n{report}")
    return float(rate[1])


@contextlib.contextmanager
def _on_core(index: int) -> Iterator[None]:
    """Processes started meanwhile stay on that core."""
    allowed = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {sorted(allowed)[index]})
    try:
        yield
    finally:
        os.sched_setaffinity(0, allowed)


if __name__ == "__main__":
    with reporting_errors():
        main()
