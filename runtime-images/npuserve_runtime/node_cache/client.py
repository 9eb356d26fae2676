"""A fetcher's side of the node cache."""

import contextlib
import socket
import time
from collections.abc import Callable
from pathlib import Path

from npuserve_runtime.artifacts.download import Download
from npuserve_runtime.contract.artifact_request import ArtifactRequest
from npuserve_runtime.contract.failure import Failure, Reason
from npuserve_runtime.node_cache import wire

# Outlasts an upgrade of the daemon.
_RECONNECT_SECONDS = 60


class CacheClient(contextlib.AbstractContextManager["CacheClient"]):
    """After a miss, other pods that want the same digest wait until this client closes."""

    def __init__(self, volume: Path) -> None:
        self._volume = volume
        self._open = contextlib.ExitStack()
        self._is_connected = False

    def __exit__(self, *_: object) -> None:
        self._open.close()

    def use(self, request: ArtifactRequest) -> int | None:
        """The artifact's size if it is cached, and so now verified and in the volume."""
        message = {"op": "use", "digest": request.digest, "fileName": request.uri.name}
        size: int | None = self._reconnecting(lambda: self._ask(message)).get("size")
        return size

    def store(self, request: ArtifactRequest, download: Download) -> None:
        sizes = {path: (download.folder / path).stat().st_size for path in download.hashes}
        header = {
            "op": "store",
            "digest": download.digest,
            "fileName": download.file_name,
            "fileCount": len(sizes),
            "size": sum(sizes.values()),
            "maxUnpackedBytes": request.max_unpacked_bytes,
        }

        def upload() -> wire.Message:
            if "size" in (answer := self._ask(header)):
                return answer
            # A daemon that refuses midway has left its reason to be read.
            with contextlib.suppress(BrokenPipeError, ConnectionResetError):
                for path, size in sizes.items():
                    wire.send(self._socket, {"path": path, "size": size})
                    with (download.folder / path).open("rb") as file:
                        self._socket.sendfile(file)
            return self._answer()

        self._reconnecting(upload)

    def _reconnecting(self, exchange: Callable[[], wire.Message]) -> wire.Message:
        deadline = None
        while True:
            try:
                if not self._is_connected:
                    self._connect()
                return exchange()
            except (ConnectionError, FileNotFoundError) as error:
                self._open.close()
                self._is_connected = False
                deadline = deadline or time.monotonic() + _RECONNECT_SECONDS
                if time.monotonic() > deadline:
                    raise Failure(
                        Reason.NODE_CACHE_UNAVAILABLE,
                        f"the node cache does not answer ({error}); look at its pod on this node",
                    ) from error
                time.sleep(0.5)

    def _connect(self) -> None:
        self._socket = self._open.enter_context(socket.socket(socket.AF_UNIX))
        with wire.socket_address(self._volume) as address:
            self._socket.connect(address)
        self._stream = self._open.enter_context(self._socket.makefile("rb"))
        self._is_connected = True

    def _ask(self, message: wire.Message) -> wire.Message:
        wire.send(self._socket, {"version": wire.VERSION, **message})
        return self._answer()

    def _answer(self) -> wire.Message:
        answer = wire.receive(self._stream)
        if "reason" in answer:
            raise Failure(Reason(answer["reason"]), answer["message"])
        return answer
