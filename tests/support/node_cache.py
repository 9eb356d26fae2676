"""The real node cache daemon, with this module in the kubelet's place."""

import subprocess
import sys
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import grpc

from hack.common import HackError, wait_until
from npuserve_runtime.contract.layout import CACHE_DRIVER
from npuserve_runtime.node_cache import api_pb2


class NodeCache:
    def __init__(self, kubelet_dir: Path) -> None:
        self.kubelet_dir = kubelet_dir
        self.root = kubelet_dir / "plugins" / CACHE_DRIVER / "v1"
        self._endpoint = kubelet_dir / "plugins_registry" / f"{CACHE_DRIVER}.sock"
        self._endpoint.parent.mkdir()

    def start(self, *options: str) -> None:
        self._endpoint.unlink(missing_ok=True)
        command = [sys.executable, "-m", "npuserve_runtime", "node-cache", *options]
        self._process = subprocess.Popen([*command, f"--kubelet-dir={self.kubelet_dir}"])

        def listens() -> bool:
            if self._process.poll() is not None:
                raise HackError("the node cache ended")
            return self._endpoint.exists()

        wait_until("the node cache", listens, timeout=120)

    def kill(self) -> None:
        self._process.kill()
        self._process.wait()

    @property
    def bytes_read(self) -> int:
        """From files, since the daemon started. It reads a file only to hash it."""
        return int(Path(f"/proc/{self._process.pid}/io").read_text().split()[1])

    def publish(self, namespace: str, *, readonly: bool = True) -> Path:
        """A new pod's volume."""
        target = self.kubelet_dir / "pods" / str(uuid.uuid4()) / "volumes/kubernetes.io~csi/c/mount"
        target.parent.mkdir(parents=True)
        request = api_pb2.PublishRequest(
            volume_id=str(target),
            target_path=str(target),
            readonly=readonly,
            volume_context={"csi.storage.k8s.io/pod.namespace": namespace},
        )
        self._call("NodePublishVolume", request.SerializeToString())
        return target

    def unpublish(self, target: Path) -> None:
        request = api_pb2.UnpublishRequest(volume_id=str(target), target_path=str(target))
        self._call("NodeUnpublishVolume", request.SerializeToString())

    def _call(self, method: str, body: bytes) -> None:
        with grpc.insecure_channel(f"unix:{self._endpoint}") as channel:
            call: grpc.UnaryUnaryMultiCallable[bytes, bytes]
            call = channel.unary_unary(f"/csi.v1.Node/{method}")
            call(body, timeout=60, wait_for_ready=True)


@contextmanager
def running_node_cache(*options: str) -> Iterator[NodeCache]:
    # Not pytest's folder, whose path is too long for a socket's address.
    with tempfile.TemporaryDirectory() as folder:
        cache = NodeCache(Path(folder))
        cache.start(*options)
        try:
            yield cache
        finally:
            cache.kill()
