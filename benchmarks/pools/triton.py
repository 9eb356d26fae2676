"""Triton with explicit model control: it loads and unloads only what a caller tells it to."""

import contextlib
import shutil
import tempfile
from collections import deque
from collections.abc import Iterator, Sequence
from pathlib import Path

import onnxruntime
import requests

from benchmarks.pools.callers import Client
from benchmarks.pools.models import WIDTH, Model
from benchmarks.server.calls import HTTP_ADDRESS
from benchmarks.server.peers import PEERS, tritonserver
from benchmarks.server.processes import Command, running
from benchmarks.server.workloads import MAX_BATCH_SIZE
from benchmarks.usage import cpu_seconds, rss_mib
from hack.common import run

PEER = PEERS["triton-native"]
_CONFIG = f"""
    backend: "onnx"
    max_batch_size: {MAX_BATCH_SIZE}
    input {{ name: "x" data_type: TYPE_FP32 dims: [{WIDTH}] }}
    output {{ name: "y" data_type: TYPE_FP32 dims: [{WIDTH}] }}
    instance_group {{ kind: KIND_CPU count: 1 }}
    dynamic_batching {{}}
"""
# npuserve sets this for itself. Otherwise each thread's heap keeps what an unload has freed.
_ALLOCATOR = {"MALLOC_ARENA_MAX": "1"}


class RunningTriton:
    def __init__(self, pid: int, models: Sequence[Model]) -> None:
        self._pid = pid
        self.ports = {model.name: int(HTTP_ADDRESS.partition(":")[2]) for model in models}
        self._loaded: deque[Model] = deque()
        self.loads = self.unloads = 0

    def mib(self) -> float:
        return rss_mib(self._pid)

    def cpu_seconds(self) -> float:
        return cpu_seconds(self._pid)

    async def load(self, client: Client, model: Model, capacity: int) -> None:
        """Past `capacity`, the oldest goes first."""
        if len(self._loaded) >= capacity:
            oldest = self._loaded.popleft()
            await client.post(oldest, f"/v2/repository/models/{oldest.name}/unload")
            self.unloads += 1
        await client.post(model, f"/v2/repository/models/{model.name}/load")
        self._loaded.append(model)
        self.loads += 1


@contextlib.contextmanager
def triton_of(models: Sequence[Model]) -> Iterator[RunningTriton]:
    """None of them is loaded yet."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for model in models:
            version = shutil.copytree(model.folder, folder / "repository" / model.name / "1")
            (version.parent / "config.pbtxt").write_text(_CONFIG)
        _build_backend(folder / "backends/onnx")
        arguments = [*tritonserver(PEER.install(), folder), "--model-control-mode=explicit"]
        with running(Command(arguments, _ALLOCATOR), folder, _require_ready) as server:
            yield RunningTriton(server.pid, models)


def _require_ready() -> None:
    requests.get(f"http://{HTTP_ADDRESS}/v2/health/ready", timeout=30).raise_for_status()


def _build_backend(folder: Path) -> None:
    """On the release of ONNX Runtime that npuserve runs."""
    (library,) = Path(onnxruntime.__file__).parent.glob("capi/libonnxruntime.so.*")
    folder.mkdir(parents=True)
    # The name by which the library knows itself.
    (folder / "libonnxruntime.so.1").symlink_to(library)
    options = ["-O2", "-shared", "-fPIC", f"-DWIDTH={WIDTH}", f"-Wl,-rpath,{folder}"]
    source = Path(__file__).with_name("triton_onnx.c")
    run("cc", *options, "-o", folder / "libtriton_onnx.so", source, library)
