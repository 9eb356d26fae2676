"""The real device plugin, with this module in the kubelet's place."""

import queue
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import grpc
import pytest

from npuserve_runtime.device_plugin import api_pb2


@pytest.fixture
def folder():
    # Not pytest's folder, whose path is too long for a socket's address.
    with tempfile.TemporaryDirectory() as name:
        yield Path(name)


@pytest.fixture
def registrations(folder):
    received = queue.Queue()

    def register(body, context):
        received.put(api_pb2.RegisterRequest.FromString(body))
        return b""

    methods = {"Register": grpc.unary_unary_rpc_method_handler(register)}
    handler = grpc.method_handlers_generic_handler("v1beta1.Registration", methods)
    kubelet = grpc.server(ThreadPoolExecutor(1), handlers=[handler])
    kubelet.add_insecure_port(f"unix:{folder}/kubelet.sock")
    kubelet.start()
    options = [f"--plugin-folder={folder}", f"--faults={folder}", "--resource=example.com/npu"]
    plugin = subprocess.Popen([sys.executable, "-m", "npuserve_runtime", "device-plugin", *options])
    yield received
    plugin.terminate()
    code = plugin.wait()
    kubelet.stop(None).wait()
    assert code == 0


def test_the_plugin_reports_health_allocates_and_registers_again(folder, registrations):
    first = registrations.get(timeout=60)
    assert (first.version, first.resource_name) == ("v1beta1", "example.com/npu")

    with grpc.insecure_channel(f"unix:{folder / first.endpoint}") as channel:
        lists = channel.unary_stream("/v1beta1.DevicePlugin/ListAndWatch")(b"", timeout=60)

        def health():
            return {
                each.id: each.health for each in api_pb2.DeviceList.FromString(next(lists)).devices
            }

        assert health() == {"npu0": "Healthy", "npu1": "Healthy"}
        (folder / "npu0").touch()
        assert health() == {"npu0": "Unhealthy", "npu1": "Healthy"}

        request = api_pb2.AllocateRequest(containers=[{"device_ids": ["npu1"]}])
        body = channel.unary_unary("/v1beta1.DevicePlugin/Allocate")(request.SerializeToString())
        (granted,) = api_pb2.AllocateResponse.FromString(body).containers
        assert granted.environment == {"SIMULATED_NPU_DEVICES": "npu1"}

    # A kubelet that restarts deletes every plugin's socket.
    (folder / first.endpoint).unlink()
    assert registrations.get(timeout=60).endpoint != first.endpoint
