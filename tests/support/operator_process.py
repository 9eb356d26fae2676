"""`npuserve operator` as a process of its own."""

import contextlib
import os
import subprocess
import sys

import requests
from prometheus_client.parser import text_string_to_metric_families

from hack.common import free_port
from tests.support.api_server import SYSTEM


class OperatorProcess:
    def __init__(self, kubeconfig, *arguments, prelude=""):
        """`prelude` is Python that runs first, to shorten a wait of minutes."""
        self.url = f"http://127.0.0.1:{(port := free_port())}"
        self.log = kubeconfig.with_name(f"operator-{port}.log")
        program = f"{prelude}\nfrom npuserve.cli import main; main()"
        options = ["operator", f"--port={port}", f"--lease-namespace={SYSTEM}", *arguments]
        with self.log.open("w") as log:
            self.process = subprocess.Popen(
                [sys.executable, "-c", program, *options],
                env=os.environ | {"KUBECONFIG": str(kubeconfig)},
                stdout=log,
                stderr=log,
            )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.terminate()
        with contextlib.suppress(subprocess.TimeoutExpired):
            self.process.wait(15)
        self.process.kill()
        self.process.wait()

    def get(self, path):
        """None while it does not listen."""
        with contextlib.suppress(requests.ConnectionError):
            return requests.get(self.url + path, timeout=120)

    def metric(self, name):
        page = self.get("/metrics")
        lines = [line for line in page.text.splitlines() if line.startswith(name)] if page else []
        families = text_string_to_metric_families("\n".join(lines))
        return next((sample.value for family in families for sample in family.samples), None)

    @property
    def leads(self):
        return self.metric("npuserve_operator_leader") == 1

    @property
    def reconciles(self):
        return self.metric("npuserve_operator_reconcile_duration_seconds_count") or 0
