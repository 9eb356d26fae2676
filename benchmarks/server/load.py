"""Closed-loop load: wrk for HTTP and h2load for gRPC. A failed request fails the benchmark."""

import re
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from benchmarks.server.calls import GRPC_ADDRESS, HTTP_ADDRESS, Call
from hack.common import HackError, run
from hack.tools import tool
from npuserve_runtime.protocol.grpc_framing import frame

_GRPC_CONNECTIONS = 8


@dataclass(frozen=True)
class Load:
    requests: int
    seconds: float

    @property
    def rate(self) -> float:
        return self.requests / self.seconds


def apply_load(call: Call, concurrency: int, seconds: int, *, continuous: bool = False) -> Load:
    """h2load cannot reconnect when a busy connection is retired, so it starts anew each second."""
    if not call.is_grpc:
        return apply_http_load([call], concurrency, seconds)
    durations = [seconds] if continuous else [1] * seconds
    with tempfile.TemporaryDirectory() as folder:
        return Load(
            sum(_h2load(call, concurrency, each, Path(folder)) for each in durations), seconds
        )


def apply_http_load(
    calls: Sequence[Call], concurrency: int, seconds: int, prefix: Sequence[str] = ()
) -> Load:
    """Each request is one of `calls`, drawn at random. They differ only in their bodies.

    `prefix` is a command that runs wrk, such as `nsenter`.
    """
    headers = _header_options(calls[0])
    options = ["--threads=1", f"--connections={concurrency}", f"--duration={seconds}"]
    url = f"http://{HTTP_ADDRESS}{calls[0].path}"
    with tempfile.TemporaryDirectory() as folder:
        script = _write_wrk_script(calls, Path(folder))
        output = run(*prefix, tool("wrk"), *options, *headers, "--timeout=60", "-s", script, url)
    done, microseconds, failed = _numbers(r"totals\s+(\d+)\s+(\d+)\s+(\d+)", output)
    if failed:
        raise HackError(f"requests failed:\n{output}")
    if not done:
        raise HackError(f"no request was answered in {seconds} s")
    return Load(done, microseconds / 1e6)


def _write_wrk_script(calls: Sequence[Call], folder: Path) -> Path:
    for index, call in enumerate(calls):
        (folder / f"body{index}").write_bytes(call.body)
    script = folder / "load.lua"
    script.write_text(f"""
        local function body(index) return io.open("{folder}/body" .. index, "rb"):read("*a") end
        wrk.method = "POST"
        wrk.body = body(0)
        -- wrk is slower when it has to ask for each request.
        if {len(calls)} > 1 then
          local all = {{}}
          function init()
            for at = 1, {len(calls)} do all[at] = wrk.format(nil, nil, nil, body(at - 1)) end
          end
          function request() return all[math.random(#all)] end
        end
        function done(summary)
          local errors = summary.errors
          local failed = errors.status + errors.connect + errors.read + errors.write
          print("totals", summary.requests, summary.duration, failed)
        end
    """)
    return script


def _h2load(call: Call, concurrency: int, seconds: int, folder: Path) -> int:
    """Returns the number of calls that were answered."""
    body = folder / "body"
    body.write_bytes(frame(call.body))
    reply_size = len(frame(call.send()))
    output = run(
        tool("h2load"),
        f"--clients={_GRPC_CONNECTIONS}",
        f"--max-concurrent-streams={concurrency // _GRPC_CONNECTIONS}",
        f"--duration={seconds}",
        f"--data={body}",
        *_header_options(call),
        f"http://{GRPC_ADDRESS}{call.path}",
    )
    done, failed = _numbers(r"(\d+) succeeded, (\d+) failed", output)
    (received,) = _numbers(r"\((\d+)\) data", output)
    # h2load does not read gRPC's status, but a failed call carries no message.
    if failed or not done or received < done * reply_size:
        raise HackError(f"calls failed:\n{output}")
    return done


def _header_options(call: Call) -> list[str]:
    return [f"--header={name}: {value}" for name, value in call.headers.items()]


def _numbers(pattern: str, output: str) -> list[int]:
    if not (match := re.search(pattern, output)):
        raise HackError(f"cannot read the load generator's report:\n{output}")
    return [int(group) for group in match.groups()]
