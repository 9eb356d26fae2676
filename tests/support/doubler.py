"""Serves the handlers in applications/handler/doubler.py, as the model `m`."""

import contextlib
import shutil
import tempfile
from pathlib import Path

from hack.common import ROOT, free_port
from tests.support.server import serving, wait_for

KEY = "sesame"
LOCKED = {"NPUSERVE_API_KEY": KEY}
BEARER = {"authorization": f"Bearer {KEY}"}
INFER = "/v2/models/m/infer"


@contextlib.contextmanager
def doubler(name="Doubler", env=None, loading=False, **batching):
    """With `loading`, the server listens, and its model loads only after `finish_loading()`."""
    with tempfile.TemporaryDirectory() as folder:
        shutil.copy(ROOT / "tests/support/applications/handler/doubler.py", folder)
        gate, port = Path(folder, "closed"), free_port()
        gate.touch()
        spec = {"runtime": {"handler": f"doubler:{name}"}, "batching": batching}
        ports = f"--http-port={port}", f"--grpc-port={port + 1}"
        with serving(folder, spec, env, ports, wait=False) as server:
            server.gate = gate

            def finish_loading():
                gate.unlink()
                server.wait_until_serving()

            if loading:
                wait_for(lambda: "health probes on" in server.log(), timeout=180)
                server.url, server.grpc = f"http://127.0.0.1:{port}", f"127.0.0.1:{port + 1}"
                server.finish_loading = finish_loading
            else:
                finish_loading()
            yield server


def document(row):
    return {"inputs": [{"name": "x", "datatype": "FP32", "shape": [1, len(row)], "data": row}]}
