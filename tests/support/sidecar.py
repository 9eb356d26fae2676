"""Runs the sidecar in a subprocess, in front of an engine in another."""

import contextlib
import json
import os
import subprocess
import sys
from pathlib import Path

import openai
import requests

from hack.common import free_port
from hack.tools import tool
from tests.support import simulated_engine
from tests.support.chat_model import chat_model
from tests.support.server import Server, wait_for

NAME = "smol"
SIMULATED_ENGINE = Path(simulated_engine.__file__)


def simulated(*options):
    return [sys.executable, SIMULATED_ENGINE, f"--name={NAME}", *options]


def llama_cpp():
    flags = ("--threads=1", "--ctx-size=1024", "--parallel=2")
    words = (word for flag in flags for word in flag.split("="))
    return [tool("llama-server"), "--model", chat_model(), *words, "--offline", "--metrics"]


def _answers(url):
    with contextlib.suppress(requests.ConnectionError):
        return requests.get(url, timeout=30).ok
    return False


class Sidecar(Server):
    def client(self, **options):
        options = {"api_key": "unused", "max_retries": 0} | options
        return openai.OpenAI(base_url=f"{self.url}/v1", **options)

    def outcomes(self):
        """Once no request is open."""
        wait_for(lambda: self.metric("npuserve_requests_in_flight") == 0)
        names = ("success", "client_error", "server_error")
        return tuple(self.metric("npuserve_requests_total", outcome=each) for each in names)

    def engine_stats(self):
        return requests.get(f"{self.engine_url}/stats", timeout=30).json()

    def failure(self):
        assert self.process.wait(60) == 1
        return json.loads(self.termination_log.read_text())


@contextlib.contextmanager
def behind_sidecar(folder, engine, *options, sequences=2, env=None, wait=True, **config):
    """`engine` is a command that takes `--port`. The keywords are those of NPUSERVE_CONFIG."""
    engine_port, http_port, metrics_port = (free_port() for _ in range(3))
    command = [sys.executable, "-m", "npuserve_runtime", "sidecar", "--host=127.0.0.1"]
    command += [f"--engine-port={engine_port}", f"--max-sequences={sequences}"]
    command += [f"--http-port={http_port}", f"--metrics-port={metrics_port}", *options]
    (termination_log := folder / "termination-log").touch()
    env = os.environ | (env or {}) | {"NPUSERVE_TERMINATION_LOG": str(termination_log)}
    env["NPUSERVE_CONFIG"] = json.dumps({"modelName": NAME} | config)
    with contextlib.ExitStack() as stack:

        def start(name, command):
            log = stack.enter_context((folder / name).open("w"))
            process = stack.enter_context(
                subprocess.Popen(command, stdout=log, stderr=log, env=env)
            )
            stack.callback(process.kill)
            return process

        sidecar = Sidecar(start("sidecar.log", command), folder / "sidecar.log")
        sidecar.engine = start("engine.log", [*engine, "--port", str(engine_port)])
        sidecar.url, sidecar.port = f"http://127.0.0.1:{http_port}", http_port
        sidecar.engine_url = f"http://127.0.0.1:{engine_port}"
        sidecar.admin_url = f"http://127.0.0.1:{metrics_port}"
        sidecar.metrics_url, sidecar.termination_log = (
            f"{sidecar.admin_url}/metrics",
            termination_log,
        )
        wait_for(lambda: _answers(f"{sidecar.url}/{'health' if wait else 'v2/health/live'}"))
        yield sidecar
