"""Reads how a model's pods use their cards, from their metrics ports."""

import contextlib
import http.client
import re
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from datetime import UTC, datetime
from http import HTTPStatus

from npuserve.api.base import Json
from npuserve.api.pool import pool_named
from npuserve.api.status import ModelStatus
from npuserve.cli.cluster.endpoint import open_tunnel
from npuserve.controller.load.page import MAX_PAGE_BYTES, totals_in
from npuserve.kube_client.connection import Connection
from npuserve.kube_client.protocol import ApiError
from npuserve.kube_objects.kinds import Key, key_of
from npuserve.kube_objects.views import hosting_pool, pod_view
from npuserve.render import names
from npuserve.render.pods.ports import server_ports
from npuserve.render.runtimes.base import Series
from npuserve_runtime import metrics
from npuserve_runtime.contract.failure import Failure
from npuserve_runtime.contract.pool import MEMBER_LABEL, METRICS_OFFSET

NO_TUNNELS = "you may not forward ports to the pods, so their figures are left out."
_TIMEOUT_SECONDS = 5
_THREADS = 16
# It has the histograms of up to a thousand members.
_MAX_POOL_PAGE_BYTES = 8 * MAX_PAGE_BYTES
_LOADED = re.compile(rf'^{metrics.POOL_LOADED.name}{{{MEMBER_LABEL}="([^"]+)"}} 1', re.MULTILINE)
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
    # In a pool's pod: the members that are on its cards now.
    loaded: frozenset[str] = frozenset()


def usage_in(page: str, at: float) -> Usage:
    figures = {key: [Series(name=name) for name in names] for key, names in _FIGURES.items()}
    totals = dict(zip(figures, totals_in(page, list(figures.values())), strict=True))
    return Usage(at, **totals, loaded=frozenset(_LOADED.findall(page)))


def usage_key(pod: Json, member: str | None = None) -> str:
    uid: str = pod["metadata"]["uid"]
    return f"{uid}/{member}" if member else uid


def owner_of(pod: Json) -> Key:
    """The model or pool."""
    metadata = pod["metadata"]
    return metadata["namespace"], metadata.get("annotations", {}).get(names.MODEL, "")


def read_usage(
    connection: Connection, pods: Sequence[Json], notes: list[str], models: Sequence[Json] = ()
) -> dict[str, Usage]:
    """By `usage_key`, for the ready pods that answer, and for those of `models` that they host.

    A port-forward gets past any NetworkPolicy.
    """

    def read(target: tuple[Json, int]) -> Usage | None:
        try:
            return usage_in(_page(connection, *target), time.monotonic())
        except ApiError as error:
            if error.status == HTTPStatus.FORBIDDEN and NO_TUNNELS not in notes:
                notes.append(NO_TUNNELS)
        except (Failure, OSError, http.client.HTTPException, ValueError):
            pass  # It is stopping, or its page is not Prometheus'. Its figures show as unknown.
        return None

    ready = [pod for pod in pods if pod_view(pod).ready_since and "metrics" in server_ports(pod)]
    targets = {usage_key(pod): (pod, server_ports(pod)["metrics"]) for pod in ready}
    for model in models:
        if host := hosting_pool(model):
            (namespace, name), (pool, port) = key_of(model), host
            hosts = (pod for pod in ready if owner_of(pod) == (namespace, pool))
            targets |= {usage_key(pod, name): (pod, port + METRICS_OFFSET) for pod in hosts}
    with ThreadPoolExecutor(_THREADS) as threads:
        found = zip(targets, threads.map(read, targets.values()), strict=True)
        return {key: usage for key, usage in found if usage}


def _page(connection: Connection, pod: Json, port: int) -> str:
    limit = _MAX_POOL_PAGE_BYTES if pool_named(owner_of(pod)[1]) else MAX_PAGE_BYTES
    with contextlib.closing(open_tunnel(connection, pod, port)) as tunnel:
        client = http.client.HTTPConnection("localhost", port)
        client.sock = tunnel.socket(port)
        client.sock.settimeout(_TIMEOUT_SECONDS)
        client.request("GET", "/metrics")
        return client.getresponse().read(limit).decode()


def idle_seconds(
    status: ModelStatus, pods: Sequence[Json], usage: dict[str, Usage], member: str | None = None
) -> float | None:
    """For how long none of a model's ready pods has had a request. None if that is not known."""
    now = datetime.now(UTC)

    def of_pod(pod: Json, ready_since: datetime) -> float | None:
        if (found := usage.get(usage_key(pod, member))) is None:
            return None
        if found.in_flight:
            return 0
        if found.idle_seconds is None and found.requests == 0:
            return (now - ready_since).total_seconds()
        return found.idle_seconds

    each = [of_pod(pod, ready_since) for pod in pods if (ready_since := pod_view(pod).ready_since)]
    known = [seconds for seconds in each if seconds is not None]
    if known and (len(known) == len(each) or min(known) == 0):
        return max(0, min(known))
    since = status.cards.idle_since
    return max(0, (now - since).total_seconds()) if since else None
