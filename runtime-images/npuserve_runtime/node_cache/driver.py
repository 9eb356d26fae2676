"""The kubelet's calls: plugin registration, and the CSI node service for inline volumes."""

import logging
import re
import shutil
import threading
from collections.abc import Callable
from pathlib import Path

import grpc

from npuserve_runtime.contract.layout import CACHE_DRIVER
from npuserve_runtime.node_cache import api_pb2
from npuserve_runtime.node_cache.listener import Listener
from npuserve_runtime.node_cache.single_flight import Turns
from npuserve_runtime.node_cache.store import Store
from npuserve_runtime.node_cache.volume import Volume

_log = logging.getLogger(__name__)

# The kubelet sets this over any volume attribute of the same name.
_NAMESPACE_KEY = "csi.storage.k8s.io/pod.namespace"

_Method = Callable[[bytes, grpc.ServicerContext], bytes]


class Driver:
    def __init__(self, store: Store, records: Path, pods_dir: Path, node: str) -> None:
        self.rejected = threading.Event()
        self._store = store
        self._records = records
        self._pods_dir = pods_dir
        self._node = node
        self._turns = Turns()
        self._lock = threading.Lock()
        self._listeners: dict[Path, Listener] = {}
        records.mkdir(exist_ok=True)
        for record in records.glob("*.json"):
            volume = Volume.from_record(store, record)
            if volume.target.is_dir():
                self._listen(volume)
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
                NotifyRegistrationStatus=self._note_registration,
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

    def _note_registration(self, body: bytes, context: grpc.ServicerContext) -> bytes:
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
            if target not in self._listeners:
                volume = Volume(self._store, self._records, target, namespace)
                volume.create()
                self._listen(volume)
        return b""

    def _unpublish(self, body: bytes, context: grpc.ServicerContext) -> bytes:
        target = self._target(api_pb2.UnpublishRequest.FromString(body).target_path, context)
        with self._lock:
            listener = self._listeners.pop(target, None)
        if listener:
            listener.close()
            listener.volume.remove()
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

    def _listen(self, volume: Volume) -> None:
        self._listeners[volume.target] = Listener(volume, self._store, self._turns)


def _always(answer: bytes) -> _Method:
    return lambda body, context: answer


def _service(name: str, **methods: _Method) -> grpc.GenericRpcHandler:
    handlers: dict[str, grpc.RpcMethodHandler[bytes, bytes]] = {
        method: grpc.unary_unary_rpc_method_handler(answer) for method, answer in methods.items()
    }
    return grpc.method_handlers_generic_handler(name, handlers)
