"""Each framework's throughput under npuserve, as a ratio to the framework used directly."""

import argparse
import contextlib
import os
import statistics
import tempfile
from collections.abc import Iterator
from pathlib import Path

from benchmarks.report import Report, median_and_range
from benchmarks.runtimes.servers import EXPECTED, FRAMEWORKS, Server
from benchmarks.server.calls import Call
from benchmarks.server.load import apply_http_load
from hack.common import HackError, progress, reporting_errors, wait_until
from tests.support.frameworks import Sandbox, framework_python

_CONNECTIONS = 64


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5, help="0 only checks the answers")
    parser.add_argument("--seconds", type=int, default=3)
    report = Report("runtimes", parser)
    options = report.options
    for runtime in ("ray-serve", "bentoml", "triton"):
        framework_python(runtime)
    report.table("throughput", _table(options.rounds, options.seconds))


def _table(rounds: int, seconds: int) -> Iterator[str]:
    yield "| Framework | Server | Requests/s (range) | Ratio to direct use |"
    yield "|---|---|--:|--:|"
    for framework, servers_in in FRAMEWORKS.items():
        progress(f"Measuring {framework}")
        with tempfile.TemporaryDirectory() as folder:
            servers = servers_in(Path(folder))
            rates = _measure(servers, rounds, seconds)
        for server, own in zip(servers, rates, strict=True) if rounds else ():
            figure = median_and_range(own)
            ratio = statistics.median(own) / statistics.median(rates[0])
            yield f"| {framework} | {server.name} | {figure} | {ratio:.2f} |"


def _measure(servers: list[Server], rounds: int, seconds: int) -> list[list[float]]:
    """The servers take turns, so that a slow spell of the machine hits them alike."""
    with contextlib.ExitStack() as running:
        pairs = [(_start(server, running), server.call) for server in servers]
        rates: list[list[float]] = [[] for _ in pairs]
        for sandbox, call in pairs if rounds else ():
            _requests_a_second(sandbox, call, 1)
        for _ in range(rounds):
            for own, (sandbox, call) in zip(rates, pairs, strict=True):
                own.append(_requests_a_second(sandbox, call, seconds))
        for sandbox, call in pairs:
            if not _answers_correctly(sandbox, call):
                raise HackError(f"a wrong answer after the load:\n{sandbox.log[-2000:]}")
    return rates


def _start(server: Server, running: contextlib.ExitStack) -> Sandbox:
    with _on_core(0):
        sandbox = running.enter_context(server.sandbox)
    sandbox.wait_until_ready(*server.readiness)
    wait_until("a right answer", lambda: _answers_correctly(sandbox, server.call), timeout=120)
    return sandbox


def _answers_correctly(sandbox: Sandbox, call: Call) -> bool:
    with contextlib.suppress(OSError):
        reply = sandbox.post(call.path, call.body)
        return reply.status == 200 and call.read(reply.body) == EXPECTED
    return False


def _requests_a_second(sandbox: Sandbox, call: Call, seconds: int) -> float:
    nsenter = ("nsenter", f"--target={sandbox.pid}", "--net")
    with _on_core(-1):
        return apply_http_load([call], _CONNECTIONS, seconds, nsenter).rate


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
