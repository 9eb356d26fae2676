import json
import os
import signal
import threading
from datetime import UTC, datetime
from types import SimpleNamespace

import requests
from tritonclient.grpc import InferenceServerClient

from tests.support.activator import Switch
from tests.support.gated_model import grpc_inputs, post
from tests.support.router import group, running_router
from tests.support.server import wait_for


def test_it_serves_from_the_file_and_dns_while_the_operator_is_down(tmp_path, pods):
    with running_router(tmp_path, with_operator=False) as router:
        assert router.status_of("/readyz") == 503
        model = router.new_model().set(group(pods[0]))
        assert router.status_of("/readyz") == 200
        assert model.post().text == pods[0].address

        route = {"name": "m", "uid": "u", "port": model.port, "max_queue_size": 1}
        bad = {"changed_at": datetime.now(UTC).isoformat(), "routes": [route | {"service_ip": ";"}]}
        for count, text in enumerate(("{", json.dumps(bad)), start=2):
            router.write_file(text)
            wait_for(lambda count=count: router.log().count("Ignoring the table") == count)
            assert model.post().text == pods[0].address

        router.start_operator()
        model.set(group(pods[1], host=pods[0].address))
        assert model.post().text == pods[1].address

        router.stop_operator()
        other = router.new_model().set(group(pods[2]))
        other.wait_until(replicas=1)
        # DNS still gives the pod that the feed withdrew.
        assert {model.post().text for _ in range(4)} == {pods[1].address}

        os.kill(router.haproxy_pid(), signal.SIGKILL)
        assert router.process.wait(timeout=60) == 1
        assert all(json.loads(line) for line in router.log().splitlines())


def test_stopping_under_load_loses_no_request(tmp_path, router, model, replicas, pods, pool):
    """As in an update: the Service leads to another router before this one gets SIGTERM."""
    model.set(group(*replicas))
    with running_router(tmp_path) as old:
        leaving, slow = old.new_model().set(group(*replicas)), old.new_model().set(group(pods[0]))
        pods[0].gate.clear()
        held = [pool.submit(slow.post) for _ in range(2)]
        slow.wait_until(queued=1)
        done = threading.Event()
        with Switch(leaving.url.removeprefix("http://")) as http, Switch(leaving.grpc) as grpc:

            def call_http():
                with requests.Session() as session:
                    while not done.is_set():
                        service = SimpleNamespace(url=f"http://{http.address}")
                        assert post(service, 1, session=session).ok

            def call_grpc():
                while not done.is_set():
                    client.infer("m", grpc_inputs(1))

            with InferenceServerClient(grpc.address) as client:
                callers = [pool.submit(call) for call in (call_http, call_grpc) * 3]
                try:
                    leaving.wait_until(connections=4)
                    http.target, grpc.target = model.url.removeprefix("http://"), model.grpc
                    old.process.terminate()
                    leaving.wait_until(connections=0)
                    model.wait_until(connections=4)
                finally:
                    done.set()
                for caller in callers:
                    caller.result()

        assert old.status_of("/readyz") == 503
        slow.set(group(*pods[:2]))
        wait_for(lambda: pods[1].received)
        pods[0].gate.set()
        assert all(each.result().ok for each in held)
        assert old.process.wait(timeout=60) == 0
