"""The metrics port: /metrics, and the pod's probes, which no route of the user's can shadow."""

import contextlib
import threading
from collections.abc import Callable
from http import HTTPStatus
from http.client import HTTPConnection, HTTPException
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from prometheus_client import CONTENT_TYPE_LATEST

from npuserve_runtime.frameworks.options import Options

# Where the worker that holds a plain artifact serves its metrics, on the HTTP port.
WORKER_METRICS_PATH = "/-/npuserve/metrics"
# Less than the kubelet waits for a probe.
_PATIENCE_SECONDS = 4.0


def start_monitor(
    options: Options,
    *,
    ready: Callable[[], bool],
    live: Callable[[], bool],
    metrics: Callable[[], bytes],
) -> None:
    probes = {"/ready": ready, "/live": live}

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            path = self.path.partition("?")[0]
            if path in probes:
                self._reply(HTTPStatus.OK if probes[path]() else HTTPStatus.SERVICE_UNAVAILABLE)
            elif path != "/metrics":
                self._reply(HTTPStatus.NOT_FOUND)
            else:
                try:
                    body = metrics()
                except OSError:
                    self._reply(HTTPStatus.SERVICE_UNAVAILABLE)
                else:
                    self._reply(HTTPStatus.OK, body)

        def _reply(self, status: HTTPStatus, body: bytes = b"") -> None:
            self.send_response(status)
            self.send_header("Content-Type", CONTENT_TYPE_LATEST)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, format: str, *args: object) -> None:
            """Probes would drown the log."""

    server = ThreadingHTTPServer((options.host, options.metrics_port), Handler)
    threading.Thread(target=server.serve_forever, name="monitor", daemon=True).start()


def ask_server(options: Options, path: str) -> tuple[int | None, bytes]:
    """GETs a path from the pod's own HTTP port. The status is None if nothing answers in time."""
    host = "127.0.0.1" if options.host == "0.0.0.0" else options.host
    connection = HTTPConnection(host, options.http_port, timeout=_PATIENCE_SECONDS)
    with contextlib.closing(connection), contextlib.suppress(OSError, HTTPException):
        connection.request("GET", path)
        response = connection.getresponse()
        return response.status, response.read()
    return None, b""


def worker_metrics(options: Options) -> bytes:
    status, body = ask_server(options, WORKER_METRICS_PATH)
    if status != HTTPStatus.OK:
        raise ConnectionError("the worker does not answer")
    return body
