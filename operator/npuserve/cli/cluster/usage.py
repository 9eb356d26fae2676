"""Reads how a model's pods use their cards, from their metrics ports."""

import contextlib
import http.client
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from datetime import UTC, datetime
from http import HTTPStatus

from npuserve.api.base import Json
from npuserve.api.status import ModelStatus
from npuserve.cli.cluster.endpoint import open_tunnel
from npuserve.controller.load.page import MAX_PAGE_BYTES, totals_in
from npuserve.kube_client.connection import Connection
from npuserve.kube_client.protocol import ApiError
from npuserve.kube_objects.views import pod_view
from npuserve.render.pods.ports import server_ports
from npuserve.render.runtimes.base import Series
from npuserve_runtime import metrics
from npuserve_runtime.contract.failure import Failure

NO_TUNNELS = "you may not forward ports to the pods, so their figures are left out."
_TIMEOUT_SECONDS = 5
_THREADS = 16
_FIGURES = {
    "requests": [metrics.REQUESTS.name, "nv_inference_request_success"],
    "in_flight": [metrics.REQUESTS_IN_FLIGHT.name, "nv_inference_pending_request_count"],
    "queued": [metrics.QUEUE_DEPTH.name, "nv_inference_pending_request_count"],
    "instances": [metrics.INSTANCES.name],
    "busy_seconds": [metrics.DEVICE_BUSY_SECONDS.name],
    "rows": [metrics.ROWS.name],
    "padded_rows": [metrics.PADDED_ROWS.name],
    "idle_seconds": [metrics.IDLE_SECONDS.name],
}


@dataclass(frozen=True)
class Usage:
    """One reading of one pod. A figure is None if its runtime does not export it."""

    # On the monotonic clock.
    at: float
    requests: float | None = None
    in_flight: float | None = None
    queued: float | None = None
    instances: float | None = None
    busy_seconds: float | None = None
    rows: float | None = None
    padded_rows: float | None = None
    idle_seconds: float | None = None


def usage_in(page: str, at: float) -> Usage:
    figures = {key: [Series(name=name) for name in names] for key, names in _FIGURES.items()}
    return Usage(at, **dict(zip(figures, totals_in(page, list(figures.values())), strict=True)))


def read_usage(connection: Connection, pods: Sequence[Json], notes: list[str]) -> dict[str, Usage]:
    """By uid, for the ready pods that answer. A port-forward gets past any NetworkPolicy."""

    def read(pod: Json) -> Usage | None:
        try:
            return usage_in(_page(connection, pod), time.monotonic())
        except ApiError as error:
            if error.status == HTTPStatus.FORBIDDEN and NO_TUNNELS not in notes:
                notes.append(NO_TUNNELS)
        except (Failure, OSError, http.client.HTTPException, ValueError):
            pass  # It is stopping, or its page is not Prometheus'. Its figures show as unknown.
        return None

    ready = [pod for pod in pods if pod_view(pod).ready_since and "metrics" in server_ports(pod)]
    with ThreadPoolExecutor(_THREADS) as threads:
        found = zip(ready, threads.map(read, ready), strict=True)
        return {pod["metadata"]["uid"]: usage for pod, usage in found if usage}


def _page(connection: Connection, pod: Json) -> str:
    port = server_ports(pod)["metrics"]
    with contextlib.closing(open_tunnel(connection, pod, port)) as tunnel:
        client = http.client.HTTPConnection("localhost", port)
        client.sock = tunnel.socket(port)
        client.sock.settimeout(_TIMEOUT_SECONDS)
        client.request("GET", "/metrics")
        return client.getresponse().read(MAX_PAGE_BYTES).decode()


def idle_seconds(
    status: ModelStatus, pods: Sequence[Json], usage: dict[str, Usage]
) -> float | None:
    """For how long none of a model's ready pods has had a request. None if that is not known."""
    now = datetime.now(UTC)

    def of_pod(uid: str, ready_since: datetime) -> float | None:
        if (found := usage.get(uid)) is None:
            return None
        if found.in_flight:
            return 0
        if found.idle_seconds is None and found.requests == 0:
            return (now - ready_since).total_seconds()
        return found.idle_seconds

    each = [of_pod(pod.uid, pod.ready_since) for pod in map(pod_view, pods) if pod.ready_since]
    known = [seconds for seconds in each if seconds is not None]
    if known and (len(known) == len(each) or min(known) == 0):
        return max(0, min(known))
    since = status.cards.idle_since
    return max(0, (now - since).total_seconds()) if since else None
