"""Keeps a device plugin known to the kubelet."""

import logging
import secrets
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import grpc

from npuserve_runtime.device_plugin.api_pb2 import RegisterRequest

_log = logging.getLogger(__name__)


def keep_registered(
    resource: str, handler: grpc.GenericRpcHandler, folder: Path, stopping: threading.Event
) -> None:
    """A kubelet that starts deletes every plugin's socket, which is our cue to register again."""
    while not stopping.is_set():
        # A new name each time: the kubelet refuses an endpoint that it believes is connected.
        endpoint = folder / f"simulated-{secrets.token_hex(4)}.sock"
        server = grpc.server(ThreadPoolExecutor(max_workers=8), handlers=[handler])
        server.add_insecure_port(f"unix:{endpoint}")
        server.start()
        try:
            _register(resource, endpoint)
            _log.info("Registered %s", resource)
            while endpoint.exists() and not stopping.wait(1):
                pass
        except grpc.RpcError as error:
            _log.warning("Cannot register %s with the kubelet: %s", resource, error.details())
            stopping.wait(1)
        finally:
            server.stop(grace=None).wait()
            endpoint.unlink(missing_ok=True)


def _register(resource: str, endpoint: Path) -> None:
    request = RegisterRequest(version="v1beta1", endpoint=endpoint.name, resource_name=resource)
    # The kubelet rejects the socket's path as an authority, which is gRPC's default.
    options = [("grpc.default_authority", "localhost")]
    with grpc.insecure_channel(f"unix:{endpoint.with_name('kubelet.sock')}", options) as channel:
        register: grpc.UnaryUnaryMultiCallable[bytes, bytes]
        register = channel.unary_unary("/v1beta1.Registration/Register")
        register(request.SerializeToString(), timeout=30)
