"""Runs `npuserve serve` in a subprocess, on free ports."""

import contextlib
import json
import os
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import requests
from prometheus_client.parser import text_string_to_metric_families

_ANNOUNCEMENT = re.compile(r"serving HTTP on (\S+), gRPC on (\S+) and metrics on (\S+)")


def wait_for(condition, timeout=60):
    """Returns the condition's first true value."""
    started = time.monotonic()
    while not (value := condition()):
        waited = time.monotonic() - started
        assert waited < timeout, "the condition never held"
        # Reading the metrics a hundred times a second would take half of a core.
        time.sleep(min(0.01 + waited / 50, 0.2))
    return value


class Server:
    def __init__(self, process, log_path):
        self.process = process
        self._log_path = log_path

    def log(self):
        return self._log_path.read_text()

    def wait_until_serving(self):
        def announcement():
            assert self.process.poll() is None, self.log()
            return _ANNOUNCEMENT.search(self.log())

        self.http, self.grpc, metrics = wait_for(announcement, timeout=180).groups()
        self.url = f"http://{self.http}"
        self.metrics_url = f"http://{metrics}/metrics"

    def metric(self, name, **labels):
        """The sum of the samples that have these labels."""
        text = requests.get(self.metrics_url, timeout=30).text
        values = [
            sample.value
            for family in text_string_to_metric_families(text)
            for sample in family.samples
            if sample.name == name and labels.items() <= sample.labels.items()
        ]
        assert values, f"no {name} with {labels} in:\n{text}"
        return sum(values)


@contextlib.contextmanager
def serving(path, manifest_spec=None, env=None, arguments=(), wait=True):
    """With `manifest_spec`, the fields of an InferenceModel's spec, the model is named `m`."""
    with tempfile.TemporaryDirectory() as folder:
        command = [str(Path(sys.executable).with_name("npuserve")), "serve"]
        command += [str(path)] if path else []
        command += ["--http-port=0", "--grpc-port=0", "--metrics-port=0", *arguments]
        if manifest_spec is not None:
            manifest = {
                "apiVersion": "npuserve.io/v1alpha1",
                "kind": "InferenceModel",
                "metadata": {"name": "m"},
                "spec": {"artifact": {"uri": "s3://models/m/"}} | manifest_spec,
            }
            Path(folder, "model.yaml").write_text(json.dumps(manifest))
            command += ["-f", str(Path(folder, "model.yaml"))]
        log_path = Path(folder, "log")
        with log_path.open("w") as log:
            process = subprocess.Popen(
                command, stdout=log, stderr=log, env=os.environ | (env or {})
            )
        try:
            server = Server(process, log_path)
            if wait:
                server.wait_until_serving()
            yield server
        finally:
            process.kill()
            process.wait()
