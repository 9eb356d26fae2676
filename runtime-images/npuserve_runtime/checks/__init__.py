"""The sidecar that keeps a pod unready until its server passes `rollout.checks`.

It speaks only HTTP to localhost, so it works beside any server's image.
"""

import argparse
import signal
import socket
import sys
import time
from pathlib import Path

import urllib3

from npuserve_runtime.checks.check import TIMEOUT_SECONDS, load_checks, run_check
from npuserve_runtime.compile_cache import CompileCache
from npuserve_runtime.contract import layout
from npuserve_runtime.contract.config import ServingConfig

_POLL_SECONDS = 0.2


def main(arguments: list[str]) -> None:
    parser = argparse.ArgumentParser("npuserve-runtime gate")
    parser.add_argument("--port", type=int, required=True)
    parser.add_argument("--probe-port", type=int, required=True)
    parser.add_argument("--probe-path", help="without it, the server is up once it listens")
    parser.add_argument("--passed-host", default="")
    parser.add_argument("--passed-port", type=int, default=layout.CHECKS_PASSED_PORT)
    parser.add_argument("--model-dir", type=Path, default=layout.MODEL_DIR)
    parser.add_argument("--timeout", type=float, default=TIMEOUT_SECONDS)
    parser.add_argument("--keep-compiled", action="store_true")
    CompileCache.add_options(parser)
    options = parser.parse_args(arguments)
    # A container's first process ignores a signal for which it has no handler.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))

    checks = load_checks(ServingConfig.from_environment(), options.model_dir)
    while not _is_up(options.probe_port, options.probe_path):
        time.sleep(_POLL_SECONDS)
    for check in checks:
        run_check(check, f"http://127.0.0.1:{options.port}", options.timeout)
        print(f"check {check.name} passed", flush=True)
    if options.keep_compiled:
        CompileCache.from_options(options).keep()
    _accept_probes(options.passed_host, options.passed_port)


def _is_up(port: int, path: str | None) -> bool:
    try:
        if path is None:
            socket.create_connection(("127.0.0.1", port), timeout=5).close()
            return True
        answer = urllib3.request("GET", f"http://127.0.0.1:{port}{path}", retries=False, timeout=5)
    except (OSError, urllib3.exceptions.HTTPError):
        return False
    return answer.status < 400


def _accept_probes(host: str, port: int) -> None:
    is_dual = not host and socket.has_dualstack_ipv6()
    family = socket.AF_INET6 if is_dual else socket.AF_INET
    with socket.create_server((host, port), family=family, dualstack_ipv6=is_dual) as listener:
        while True:
            listener.accept()[0].close()
