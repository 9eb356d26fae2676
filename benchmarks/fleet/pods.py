"""Ready pods for a cluster that has no kubelet. One server gives all of them a metrics page."""

import contextlib
import random
import tempfile
import threading
from collections.abc import Iterator
from datetime import UTC, datetime
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

import requests

from npuserve_runtime.contract import layout
from tests.support import tiny_models
from tests.support.load import request_body
from tests.support.server import serving


class MetricsPages(ThreadingHTTPServer):
    request_queue_size = 128

    def __init__(self, page: bytes) -> None:
        # The port is fixed in a pod's template, so it gets a loopback address of its own.
        self.ip = f"127.{random.randint(1, 254)}.{random.randint(1, 254)}.1"
        self.page, self.reads = page, 0
        super().__init__((self.ip, layout.METRICS_PORT), _Handler)


class _Handler(BaseHTTPRequestHandler):
    server: MetricsPages

    def do_GET(self) -> None:
        self.server.reads += 1
        self.send_response(200)
        self.send_header("Content-Length", str(len(self.server.page)))
        self.end_headers()
        self.wfile.write(self.server.page)

    def log_message(self, *_: Any) -> None:
        pass


@contextlib.contextmanager
def metrics_pages() -> Iterator[MetricsPages]:
    with MetricsPages(_real_page()) as pages:
        threading.Thread(target=pages.serve_forever, daemon=True).start()
        yield pages
        pages.shutdown()


def _real_page() -> bytes:
    """After a request, which adds the histogram of each step."""
    with (
        tempfile.TemporaryDirectory() as folder,
        serving(tiny_models.affine(Path(folder, "model.onnx")), {}) as server,
    ):
        url = f"{server.url}/v2/models/m/infer"
        requests.post(url, json=request_body(), timeout=60).raise_for_status()
        return requests.get(server.metrics_url, timeout=60).content


def ready_pod(deployment: Any, ip: str) -> dict[str, Any]:
    """As the Deployment's ReplicaSet and a kubelet would leave it."""
    template, now = deployment["spec"]["template"], f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%SZ}"
    return {
        "metadata": template["metadata"] | {"name": f"{deployment['metadata']['name']}-0"},
        "spec": template["spec"] | {"nodeName": "node"},
        "status": {
            "phase": "Running",
            "podIP": ip,
            "conditions": [{"type": "Ready", "status": "True", "lastTransitionTime": now}],
        },
    }
