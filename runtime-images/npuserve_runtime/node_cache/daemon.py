"""`npuserve-runtime node-cache`: one on each node, which the kubelet calls as a CSI driver."""

import argparse
import fcntl
import logging
import os
import re
import shutil
import signal
import socket
import sys
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import grpc

from npuserve_runtime.contract.layout import CACHE_DRIVER
from npuserve_runtime.contract.sizes import parse_size
from npuserve_runtime.node_cache import api_pb2
from npuserve_runtime.node_cache.server import SingleFlight, VolumeServer
from npuserve_runtime.node_cache.store import Store
from npuserve_runtime.node_cache.volume import CacheVolume

_log = logging.getLogger(__name__)

# The version of everything on disk. Another layout would get another folder.
_LAYOUT = "v1"
# The kubelet sets this over any volume attribute of the same name.
_NAMESPACE_KEY = "csi.storage.k8s.io/pod.namespace"
_Method = Callable[[bytes, grpc.ServicerContext], bytes]


def main(arguments: list[str]) -> None:
    parser = argparse.ArgumentParser(prog="npuserve-runtime node-cache")
    parser.add_argument("--size", type=parse_size, required=True, help="such as 50Gi")
    parser.add_argument("--namespace-size", type=parse_size, help="the most for one namespace")
    parser.add_argument("--kubelet-dir", type=Path, default=Path("/var/lib/kubelet"))
    parser.add_argument("--node", default=socket.gethostname())
    options = parser.parse_args(arguments)
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(message)s")
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    os.umask(0o022)

    # Beside the pods' folders, as a hard link cannot leave its file system.
    root = options.kubelet_dir / "plugins" / CACHE_DRIVER / _LAYOUT
    root.mkdir(mode=0o700, parents=True, exist_ok=True)
    # Held until the process ends. During an upgrade, the old daemon may still be there.
    fcntl.flock(os.open(root, os.O_RDONLY), fcntl.LOCK_EX)
    store = Store(root, options.size, options.namespace_size)
    driver = CsiDriver(store, root / "volumes", options.kubelet_dir / "pods", options.node)
    store.trim()
    _serve(driver, options.kubelet_dir / "plugins_registry" / f"{CACHE_DRIVER}.sock")


class CsiDriver:
    def __init__(self, store: Store, records: Path, pods_dir: Path, node: str) -> None:
        self.rejected = threading.Event()
        self._store = store
        self._records = records
        self._pods_dir = pods_dir
        self._node = node
        self._single_flight = SingleFlight()
        self._lock = threading.Lock()
        self._servers: dict[Path, VolumeServer] = {}
        records.mkdir(exist_ok=True)
        for record in records.glob("*.json"):
            volume = CacheVolume.from_record(store, record)
            if volume.target.is_dir():
                self._start_server(volume)
            else:
                volume.remove()

    def handlers(self, endpoint: Path) -> list[grpc.GenericRpcHandler]:
        plugin = api_pb2.PluginInfo(
            type="CSIPlugin",
            name=CACHE_DRIVER,
            endpoint=str(endpoint),
            supported_versions=["1.0.0"],
        )
        driver = api_pb2.DriverInfo(name=CACHE_DRIVER, vendor_version="1")
        return [
            _service(
                "pluginregistration.Registration",
                GetInfo=_always(plugin.SerializeToString()),
                NotifyRegistrationStatus=self._on_registration,
            ),
            _service(
                "csi.v1.Identity",
                GetPluginInfo=_always(driver.SerializeToString()),
                GetPluginCapabilities=_always(b""),
                Probe=_always(b""),
            ),
            _service(
                "csi.v1.Node",
                NodeGetInfo=_always(api_pb2.NodeInfo(node_id=self._node).SerializeToString()),
                NodeGetCapabilities=_always(b""),
                NodePublishVolume=self._publish,
                NodeUnpublishVolume=self._unpublish,
            ),
        ]

    def _on_registration(self, body: bytes, context: grpc.ServicerContext) -> bytes:
        status = api_pb2.RegistrationStatus.FromString(body)
        if status.plugin_registered:
            _log.info("Registered %s", CACHE_DRIVER)
        else:
            _log.error("The kubelet rejected %s: %s", CACHE_DRIVER, status.error)
            self.rejected.set()
        return b""

    def _publish(self, body: bytes, context: grpc.ServicerContext) -> bytes:
        request = api_pb2.PublishRequest.FromString(body)
        target = self._target(request.target_path, context)
        namespace = request.volume_context.get(_NAMESPACE_KEY, "")
        if not re.fullmatch(r"[a-z0-9][-a-z0-9]{0,62}", namespace):
            context.abort(grpc.StatusCode.INVALID_ARGUMENT, "the CSIDriver needs podInfoOnMount")
        # With this set, the kubelet mounts it read-only whatever a container asks for. Without,
        # a container that runs as root could write to files that other pods share.
        if not request.readonly:
            context.abort(grpc.StatusCode.INVALID_ARGUMENT, "the volume must have readOnly: true")
        with self._lock:
            if target not in self._servers:
                volume = CacheVolume(self._store, self._records, target, namespace)
                volume.create()
                self._start_server(volume)
        return b""

    def _unpublish(self, body: bytes, context: grpc.ServicerContext) -> bytes:
        target = self._target(api_pb2.UnpublishRequest.FromString(body).target_path, context)
        with self._lock:
            server = self._servers.pop(target, None)
        if server:
            server.close()
            server.volume.remove()
        elif target.exists():
            shutil.rmtree(target)
        return b""

    def _target(self, text: str, context: grpc.ServicerContext) -> Path:
        target = Path(text)
        if ".." in target.parts or self._pods_dir not in target.parent.parents:
            context.abort(
                grpc.StatusCode.INVALID_ARGUMENT,
                f"{target} is not below {self._pods_dir}; set the chart's nodeCache.kubeletDir",
            )
        return target

    def _start_server(self, volume: CacheVolume) -> None:
        self._servers[volume.target] = VolumeServer(volume, self._store, self._single_flight)


def _always(answer: bytes) -> _Method:
    return lambda body, context: answer


def _service(name: str, **methods: _Method) -> grpc.GenericRpcHandler:
    handlers: dict[str, grpc.RpcMethodHandler[bytes, bytes]] = {
        method: grpc.unary_unary_rpc_method_handler(answer) for method, answer in methods.items()
    }
    return grpc.method_handlers_generic_handler(name, handlers)


def _serve(driver: CsiDriver, endpoint: Path) -> None:
    """The kubelet watches the socket's folder, and registers whatever appears there."""
    endpoint.unlink(missing_ok=True)
    server = grpc.server(ThreadPoolExecutor(max_workers=8), handlers=driver.handlers(endpoint))
    server.add_insecure_port(f"unix:{endpoint}")
    endpoint.chmod(0o600)
    server.start()
    try:
        driver.rejected.wait()
        sys.exit(1)
    finally:
        server.stop(grace=2).wait()
        endpoint.unlink(missing_ok=True)
