import contextlib
import os
import signal
from types import SimpleNamespace

import grpc
import pytest
import requests
from tritonclient.grpc import InferenceServerClient

from tests.support.gated_model import grpc_inputs, post
from tests.support.router import CustomPod, group, new_address, running_replica
from tests.support.server import wait_for


def test_a_pod_that_refuses_connections_costs_no_request_and_comes_back(model, pods):
    dead = SimpleNamespace(address=new_address())
    model.set(group(pods[0], dead))

    assert all(model.post().ok for _ in range(6))
    model.wait_until(replicas=1)
    assert model.metric("npuserve_router_retries_total") <= 1

    with CustomPod(dead.address):
        wait_for(lambda: model.post().text == dead.address)


def test_grpc_goes_round_a_pod_that_refuses_connections(model, replicas, pods):
    model.set(group(replicas[0], pods[0]))

    with InferenceServerClient(model.grpc) as client:
        for value in range(6):
            client.infer("m", grpc_inputs(value))

    assert len(replicas[0].model.batches()) == 6
    wait_for(lambda: model.metric("npuserve_router_retries_total") == 1)


def test_each_group_is_probed_at_its_own_path(router, model, pods):
    first, second, third = pods
    second.ready_path, third.ready_path = "/up%20there?x=1", None
    model.set(
        group(first),
        group(second, readiness_path="/up there?x=1"),
        group(third, readiness_path=None),
    )

    first.ready_path = None
    model.wait_until(replicas=2)
    assert {model.post().text for _ in range(6)} == {second.address, third.address}
    assert f"{first.address} is out of rotation" in router.log()

    first.ready_path = "/v2/health/ready"
    model.wait_until(replicas=3)


def test_a_hung_replica_leaves_and_a_busy_one_stays(router, model, replicas, pool):
    hung, busy = replicas
    model.set(group(busy))
    held = busy.model.occupy(model, pool)
    model.set(group(busy, hung))

    os.kill(hung.server.process.pid, signal.SIGSTOP)
    try:
        model.wait_until(replicas=1)
        busy.model.open_gate()
        assert held.result().ok
        assert all(post(model, 1).ok for _ in range(4))
    finally:
        os.kill(hung.server.process.pid, signal.SIGCONT)

    model.wait_until(replicas=2)
    assert f"{busy.address} is out" not in router.log()


def test_a_pod_that_passes_its_probe_leaves_if_callers_keep_giving_up_on_it(model, pods):
    hung, sound = pods[:2]
    model.set(group(hung, sound, readiness_path=None, max_concurrency=128))

    def call():
        with contextlib.suppress(requests.Timeout):
            return requests.post(model.url, timeout=1).text

    hung.gate.clear()
    wait_for(lambda: call() and model.report()["replicas"] == 1)
    assert {model.post().text for _ in range(4)} == {sound.address}

    hung.gate.set()
    wait_for(lambda: call() == hung.address)


def test_broken_connections_between_successes_keep_a_pod_in_rotation(model, pods):
    model.set(group(pods[0]))
    for pods[0].status in [None, None, 200] * 3:
        model.post()
        # Returns once the router has been round its loop.
        model.set(group(pods[0]))

    model.set(group(*pods[:2]))

    assert model.report()["replicas"] == 2


def test_a_pod_that_answers_only_errors_leaves_until_it_is_well(model, pods):
    model.set(group(*pods[:2]))
    pods[0].status = 500

    wait_for(lambda: model.post() is not None and model.report()["replicas"] == 1)
    assert all(model.post().ok for _ in range(4))

    pods[0].status = 200
    wait_for(lambda: model.post().text == pods[0].address)


def test_grpc_errors_count_too_and_the_last_pod_stays(model, replicas):
    model.set(group(replicas[0]))
    with InferenceServerClient(model.grpc) as client:
        for _ in range(6):
            with pytest.raises(Exception, match="INTERNAL"):
                client.infer("m", grpc_inputs(-2))
    assert model.report()["replicas"] == 1

    model.set(group(*replicas))

    assert model.report()["replicas"] == 1


def test_errors_between_successes_keep_a_pod_in_rotation(model, pods):
    model.set(group(pods[0]))
    for pods[0].status in [500, 500, 200] * 4:
        model.post()

    model.set(group(*pods[:2]))

    assert model.report()["replicas"] == 2


def test_a_503_is_not_repeated(model, pods):
    pods[0].status = 503
    model.set(group(*pods[:2]))

    assert {model.post("body").status_code for _ in range(3)} == {200, 503}
    assert pods[0].received + pods[1].received == [b"body"] * 3


def test_a_request_that_was_broken_off_is_not_repeated(model, pods):
    model.set(group(*pods[:2]))
    with requests.Session() as session:
        assert model.post(session=session).ok
        pods[0].status = pods[1].status = None

        broken = model.post("once")
        # On a connection that was used before, the caller sees what it would see from the pod.
        with pytest.raises(requests.ConnectionError):
            model.post("once", session)

    assert broken.status_code == 502
    assert "may have run" in broken.json()["error"]
    assert (pods[0].received + pods[1].received).count(b"once") == 2


def test_a_call_whose_replica_died_is_not_repeated(model, replicas, pool, tmp_path):
    with running_replica(tmp_path) as doomed, InferenceServerClient(model.grpc) as client:
        model.set(group(doomed))
        client.infer("m", grpc_inputs(1))
        doomed.model.close_gate()
        call = pool.submit(client.infer, "m", grpc_inputs(2))
        wait_for(lambda: [2] in doomed.model.batches())
        model.set(group(doomed, replicas[0]))

        doomed.server.process.kill()

        assert call.exception().status() == str(grpc.StatusCode.UNAVAILABLE)
    assert replicas[0].model.batches() == []
