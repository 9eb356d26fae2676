"""A model's HTTP address: its Service inside the cluster, and a port-forward from outside."""

import contextlib
import math
import socket
import socketserver
import threading
import time
from collections.abc import Callable, Iterator

from kubernetes.stream import ws_client
from websocket import WebSocketBadStatusException, WebSocketException

from npuserve.api.base import Json
from npuserve.api.pool import pool_named, resource_name
from npuserve.api.status import ModelStatus
from npuserve.cli.cluster.models import annotate_with_time, get_model, pods_of, status_of
from npuserve.kube_client.connection import Connection, object_path, root_cause
from npuserve.kube_client.protocol import ApiError
from npuserve.kube_objects import kinds
from npuserve.kube_objects.kinds import key_of
from npuserve.kube_objects.views import hosting_pool, pod_view
from npuserve.plan.scaling.scale_to_zero import WAKE_ANNOTATION
from npuserve.render import names
from npuserve.render.pods.ports import server_ports
from npuserve.render.revision import preferred_part
from npuserve_runtime.contract import layout
from npuserve_runtime.contract.failure import CommandError, Failure, Reason

# Outside the cluster, a resolver may take long to give up on a Service's name.
_LOOKUP_SECONDS = 1
_POLL_SECONDS = 0.5
_CHUNK_BYTES = 1 << 18

# With the pod's port that it leads to.
_Tunnel = tuple[ws_client.PortForward, int]


@contextlib.contextmanager
def model_endpoint(
    connection: Connection, name: str, *, always_forward: bool = False, wait: float = 120
) -> Iterator[tuple[str, str]]:
    """Yields the model's URL, and its name in request paths.

    The URL is the Service's where that can be reached, and otherwise a port-forward to a ready
    pod. A model or its pool that is asleep is woken, and has `wait` seconds to get ready.
    """
    body = get_model(connection, name)
    spec = body["spec"]
    if pool_named(pool := resource_name(body)):
        raise CommandError(
            f"{pool} is a pool, which answers no request itself. Call one of its members:"
            f" `npuserve status {pool} -n {connection.namespace}` lists them."
        )
    _refuse_if_suspended(body)
    # After a rollback, the revision that serves may have another name than the spec.
    served_name = status_of(body).model_name or spec.get("modelName", name)
    if not always_forward and (address := _service_address(connection, name)):
        yield f"http://{address}", served_name
        return
    with _port_forward(_Tunnels(connection, name, wait).open) as address:
        yield f"http://{address}", served_name


def _refuse_if_suspended(body: Json) -> None:
    if body["spec"].get("suspend"):
        name = resource_name(body)
        raise CommandError(f"{name} is suspended, and wakes for nothing. Unset spec.suspend first.")


class _Tunnels:
    """Each leads to a pod that is ready as it opens, so a long run outlives its first pod."""

    def __init__(self, connection: Connection, name: str, wait: float) -> None:
        self._connection, self._name, self._wait = connection, name, wait
        self._finding = threading.Lock()
        self._found: tuple[Json, int] = {}, 0
        self._found_at = -math.inf

    def open(self) -> _Tunnel:
        with self._finding:
            # Connections that open together share one look-up.
            if time.monotonic() - self._found_at > _POLL_SECONDS:
                self._found = self._find()
                self._found_at = time.monotonic()
            pod, port = self._found
        return open_tunnel(self._connection, pod, port), port

    def _find(self) -> tuple[Json, int]:
        connection, name, port = self._connection, self._name, None
        body = get_model(connection, name)
        status = status_of(body)
        # Until a revision has passed its checks there, the pool's pods do not answer for it.
        is_hosted = status.pool and any(each.has_passed for each in status.pool.revisions)
        if is_hosted and (host := hosting_pool(body)):
            name, port = host
            pool = get_model(connection, name)
            _refuse_if_suspended(pool)
            status = status_of(pool)
        pod = _ready_pod(connection, name, status) or _wake(connection, name, status, self._wait)
        return pod, port or server_ports(pod)["http"]


def _service_address(connection: Connection, name: str) -> str | None:
    """None from outside the cluster."""
    service_name = names.service_name(name)
    host = f"{service_name}.{connection.namespace}.svc"
    peers: list[str] = []

    def connect() -> None:
        address = (host, layout.HTTP_PORT)
        with contextlib.suppress(OSError), socket.create_connection(address, timeout=5) as peer:
            peers.append(peer.getpeername()[0])

    attempt = threading.Thread(target=connect, daemon=True)
    attempt.start()
    attempt.join(_LOOKUP_SECONDS)
    with contextlib.suppress(ApiError):
        service = (
            connection.get(kinds.SERVICE, connection.namespace, service_name) if peers else None
        )
        # From a pod of another cluster, the same name leads to that cluster's model.
        if service and peers[0] in service["spec"].get("clusterIPs", []):
            return f"{host}:{layout.HTTP_PORT}"
    return None


def _ready_pod(connection: Connection, name: str, status: ModelStatus) -> Json | None:
    ready = [
        pod
        for pod in pods_of(connection, connection.namespace, name)
        if pod["metadata"]["labels"].get(names.ROLE) == "server"
        and (view := pod_view(pod)).ready_since
        and not view.deletion_timestamp
    ]
    # Not a canary or a fallback, while there is a choice.
    serving = preferred_part(status.revision or "")
    return min(
        ready,
        key=lambda pod: pod["metadata"]["labels"].get(names.REVISION) != serving,
        default=None,
    )


def _wake(connection: Connection, name: str, status: ModelStatus, wait: float) -> Json:
    condition = status.condition("Ready")
    why = f" ({condition.reason})" if condition else ""
    if condition and condition.reason in (Reason.ASLEEP, Reason.WAKING):
        # A port-forward goes past the Service, where a request would wake it.
        annotate_with_time(connection, name, WAKE_ANNOTATION)
        deadline, why = time.monotonic() + wait, f" {wait:g}s after it was woken"
        while time.monotonic() < deadline:
            time.sleep(_POLL_SECONDS)
            if pod := _ready_pod(connection, name, status):
                return pod
    raise CommandError(
        f"no replica of {name} is ready{why}."
        f" See `npuserve status {name} -n {connection.namespace}`."
    )


@contextlib.contextmanager
def _port_forward(connect: Callable[[], _Tunnel]) -> Iterator[str]:
    """Yields `127.0.0.1:PORT`, which takes any number of connections."""
    # Opened now, so that an error reaches the caller and not a thread.
    spare = [connect()]

    class Handler(socketserver.BaseRequestHandler):
        def handle(self) -> None:
            # The caller sees a tunnel that cannot be opened as a connection that closed.
            with contextlib.suppress(Failure):
                try:
                    tunnel, port = spare.pop()
                except IndexError:
                    tunnel, port = connect()
                with contextlib.closing(tunnel):
                    _relay(self.request, tunnel.socket(port))

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Handler) as listener:
        listener.daemon_threads = True
        # The default backlog of 5 would make concurrent callers wait for TCP to try again.
        listener.socket.listen(socket.SOMAXCONN)
        threading.Thread(target=listener.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield f"127.0.0.1:{listener.server_address[1]}"
        finally:
            listener.shutdown()
            for unused, _ in spare:
                unused.close()


def open_tunnel(connection: Connection, pod: Json, port: int) -> ws_client.PortForward:
    namespace, name = key_of(pod)
    path = f"{object_path(kinds.POD, namespace, name)}/portforward"
    url, headers = connection.address(path, {"ports": port})
    try:
        websocket = ws_client.create_websocket(
            connection.configuration, ws_client.get_websocket_url(url), headers
        )
    except WebSocketBadStatusException as error:
        raise ApiError.from_response(error.status_code, error.resp_body or b"") from error
    except (WebSocketException, OSError) as error:
        raise Failure(
            Reason.NO_CLUSTER, f"cannot forward a port to pod {name}: {root_cause(error)}"
        ) from error
    return ws_client.PortForward(websocket, [port])


def _relay(local: socket.socket, remote: socket.socket) -> None:
    local.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    sender = threading.Thread(target=_copy, args=(local, remote), daemon=True)
    sender.start()
    _copy(remote, local)
    sender.join()


def _copy(source: socket.socket, target: socket.socket) -> None:
    with contextlib.suppress(OSError):
        while chunk := source.recv(_CHUNK_BYTES):
            target.sendall(chunk)
    # A tunnel cannot be half closed, so the end of either direction ends both.
    with contextlib.suppress(OSError):
        target.shutdown(socket.SHUT_RDWR)
