"""A local port that leads to a pod's, through the API server."""

import contextlib
import socket
import socketserver
import threading
from collections.abc import Iterator

from kubernetes.stream import ws_client
from websocket import WebSocketBadStatusException, WebSocketException

from npuserve.kube_client.connection import Connection, object_path, refusal_of, root_cause
from npuserve.kube_objects import kinds
from npuserve_runtime.contract.failure import Failure
from npuserve_runtime.contract.reasons import Reason

_CHUNK_BYTES = 1 << 18


@contextlib.contextmanager
def port_forward(connection: Connection, namespace: str, pod: str, port: int) -> Iterator[str]:
    """Yields `127.0.0.1:PORT`, which takes any number of connections."""
    # Opened now, so that a refusal reaches the caller and not a thread.
    spare = [_open_tunnel(connection, namespace, pod, port)]

    class Handler(socketserver.BaseRequestHandler):
        def handle(self) -> None:
            # The caller sees a tunnel that cannot be opened as a connection that closed.
            with contextlib.suppress(Failure):
                try:
                    tunnel = spare.pop()
                except IndexError:
                    tunnel = _open_tunnel(connection, namespace, pod, port)
                with contextlib.closing(tunnel):
                    _join(self.request, tunnel.socket(port))

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Handler) as listener:
        listener.daemon_threads = True
        threading.Thread(target=listener.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield f"127.0.0.1:{listener.server_address[1]}"
        finally:
            listener.shutdown()
            for unused in spare:
                unused.close()


def _open_tunnel(
    connection: Connection, namespace: str, pod: str, port: int
) -> ws_client.PortForward:
    path = f"{object_path(kinds.POD, namespace, pod)}/portforward"
    url, headers = connection.address(path, {"ports": port})
    try:
        websocket = ws_client.create_websocket(
            connection.configuration, ws_client.get_websocket_url(url), headers
        )
    except WebSocketBadStatusException as error:
        raise refusal_of(error.status_code, error.resp_body or b"") from error
    except (WebSocketException, OSError) as error:
        raise Failure(
            Reason.NO_CLUSTER, f"cannot forward a port to pod {pod}: {root_cause(error)}"
        ) from error
    return ws_client.PortForward(websocket, [port])


def _join(local: socket.socket, remote: socket.socket) -> None:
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
