import socket
import urllib.error
import urllib.request
from collections import Counter

import grpc
import pytest
import requests
from tritonclient.grpc import InferenceServerClient, service_pb2, service_pb2_grpc

from tests.support.gated_model import grpc_inputs, post
from tests.support.router import group
from tests.support.server import wait_for


def infer(client, value):
    return client.infer("m", grpc_inputs(value), client_timeout=60).as_numpy("y").item()


def test_one_channel_keeps_every_replica_busy_and_the_rest_wait(model, replicas, pool):
    model.set(group(*replicas))
    for replica in replicas:
        replica.model.close_gate()
    with InferenceServerClient(model.grpc) as client:
        calls = [pool.submit(infer, client, value) for value in range(6)]
        model.wait_until(queued=4, replicas=2, connections=1)
        wait_for(lambda: all(replica.model.batches() for replica in replicas))
        assert model.metric("npuserve_router_queued_requests") == 4

        replicas[0].model.open_gate()
        wait_for(lambda: sum(call.done() for call in calls) == 5)
        replicas[1].model.open_gate()

        assert [call.result() for call in calls] == [0, 2, 4, 6, 8, 10]
    assert [len(replica.model.batches()) for replica in replicas] == [5, 1]
    wait_for(lambda: model.metric("npuserve_router_requests_total") == 6)


def test_a_kept_connection_goes_round_a_busy_pod(model, pods, pool):
    busy, free, _ = pods
    busy.gate.clear()
    model.set(group(busy, max_concurrency=8))
    pool.submit(model.post)
    wait_for(lambda: busy.received)
    model.set(group(busy, free, max_concurrency=8))

    with requests.Session() as session:
        assert {model.post(session=session).text for _ in range(10)} == {free.address}


def test_a_full_queue_refuses_inference_of_both_protocols_but_no_probe(model, replicas, pool):
    replica = replicas[0]
    model.set(group(replica), max_queue_size=2)
    replica.model.close_gate()
    with InferenceServerClient(model.grpc) as client, grpc.insecure_channel(model.grpc) as channel:
        held = [pool.submit(post, model, 1) for _ in range(2)]
        held += [pool.submit(infer, client, 1) for _ in range(2)]
        model.wait_until(queued=2)

        refused = requests.post(model.url, headers={"X-Request-Id": "r1"}, timeout=60)
        with pytest.raises(grpc.RpcError) as error:
            service_pb2_grpc.GRPCInferenceServiceStub(channel).ModelInfer(
                service_pb2.ModelInferRequest(model_name="m"), metadata=[("x-request-id", "r2")]
            )
        assert client.is_model_ready("m")
        assert client.get_model_metadata("m").name == "m"
        assert requests.get(f"{model.url}/v2/models/m", timeout=60).json()["name"] == "m"
        replica.model.open_gate()
        assert all(each.result() for each in held)

    assert (refused.status_code, refused.json()) == (503, {"error": "the model's queue is full"})
    assert (refused.headers["Retry-After"], refused.headers["X-Request-Id"]) == ("5", "r1")
    assert error.value.code() == grpc.StatusCode.UNAVAILABLE
    assert error.value.details() == "the model's queue is full"
    trailers = dict(error.value.trailing_metadata())
    assert (trailers["grpc-retry-pushback-ms"], trailers["x-request-id"]) == ("5000", "r2")
    wait_for(lambda: model.metric("npuserve_router_refusals_total", cause="full") == 2)


def test_a_queue_of_size_zero_admits_what_a_pod_has_room_for(model, pods, pool):
    model.set(group(pods[0]), max_queue_size=0)
    pods[0].gate.clear()
    pool.submit(model.post)
    wait_for(lambda: pods[0].received)

    assert model.post().status_code == 503


def test_a_caller_that_sends_before_it_reads_learns_that_the_queue_is_full(model, pods, pool):
    model.set(group(pods[0]), max_queue_size=0)
    pods[0].gate.clear()
    pool.submit(model.post)
    wait_for(lambda: pods[0].received)

    for body in b"x" * (8 << 20), iter([b"x" * (8 << 20)]):
        request = urllib.request.Request(model.url, body, {"X-Request-Id": "r1"})
        with pytest.raises(urllib.error.HTTPError) as refused:
            urllib.request.urlopen(request, timeout=60)
        with refused.value as answer:
            assert (answer.code, answer.read()) == (503, b'{"error": "the model\'s queue is full"}')
            assert (answer.headers["Retry-After"], answer.headers["X-Request-Id"]) == ("5", "r1")
    wait_for(lambda: model.metric("npuserve_router_refusals_total", cause="full") == 2)


def test_a_stalled_upload_keeps_no_place_on_a_pod(router, model, pods):
    model.set(group(pods[0]), max_queue_size=0)
    with socket.create_connection((router.address, model.port)) as stalled:
        stalled.sendall(b"POST / HTTP/1.1\r\nHost: m\r\nContent-Length: 1000\r\n\r\n{")
        wait_for(lambda: model.metric("npuserve_router_requests_total") == 1)

        assert model.post().ok


@pytest.mark.parametrize("size", [0, 8 << 20])
def test_a_route_with_nowhere_to_go_refuses(model, size):
    model.set()

    refused = model.post(b"x" * size)

    assert (refused.status_code, refused.headers["Retry-After"]) == (503, "5")
    assert "no replica" in refused.json()["error"]
    wait_for(lambda: model.metric("npuserve_router_refusals_total", cause="unreachable") == 1)


def test_a_caller_that_has_gone_leaves_the_queue(router, model, pods, pool):
    model.set(group(pods[0]))
    pods[0].gate.clear()
    pool.submit(model.post, "first")
    wait_for(lambda: pods[0].received)
    with socket.create_connection((router.address, model.port)) as caller:
        caller.sendall(b"POST / HTTP/1.1\r\nHost: m\r\nContent-Length: 4\r\n\r\ngone")
        model.wait_until(queued=1)
    model.wait_until(queued=0)
    pods[0].gate.set()

    assert model.post("last").ok
    assert pods[0].received == [b"first", b"last"]


def test_a_call_past_its_deadline_leaves_the_queue(model, replicas, pool):
    model.set(group(replicas[0]))
    replicas[0].model.close_gate()
    with InferenceServerClient(model.grpc) as client:
        first = pool.submit(infer, client, 1)
        wait_for(replicas[0].model.batches)
        with pytest.raises(Exception, match="DEADLINE_EXCEEDED"):
            client.infer("m", grpc_inputs(2), client_timeout=0.6)
        model.wait_until(queued=0)
        replicas[0].model.open_gate()

        assert (first.result(), infer(client, 3)) == (2, 6)
    assert replicas[0].model.batches() == [[1], [3]]


def test_the_queue_moves_to_the_service_when_the_last_pod_leaves(model, pods, pool):
    pod, service, _ = pods
    model.set(group(pod), service_ip=service.address)
    pod.gate.clear()
    calls = [pool.submit(model.post) for _ in range(4)]
    model.wait_until(queued=3)

    model.set(service_ip=service.address)
    wait_for(lambda: len(service.received) == 3)
    pod.gate.set()

    assert Counter(call.result().text for call in calls) == {pod.address: 1, service.address: 3}


def test_a_new_pod_takes_from_the_queue(model, pods, pool):
    model.set(group(pods[0]))
    pods[0].gate.clear()
    calls = [pool.submit(model.post) for _ in range(3)]
    model.wait_until(queued=2)

    model.set(group(*pods[:2]))

    wait_for(lambda: sum(call.done() for call in calls) == 2)


def test_the_service_takes_grpc_and_metrics(router, model, replicas):
    model.set(group(replicas[0], grpc_port=None), service_ip=replicas[1].address)

    with InferenceServerClient(model.grpc) as client:
        assert infer(client, 2) == 4
    page = requests.get(f"http://{router.address}:{model.port + 2}/metrics", timeout=60)

    assert [replica.model.batches() for replica in replicas] == [[], [[2]]]
    assert "npuserve_" in page.text


def served_by(model, count):
    with requests.Session() as session:
        return Counter(model.post(session=session).text for _ in range(count))


def test_a_canary_gets_its_share_whatever_its_size(model, pods):
    old, canary = group(pods[0]), group(*pods[1:], is_canary=True)

    model.set(old, canary, canary_percent=0)
    assert served_by(model, 30) == {pods[0].address: 30}
    model.set(old, canary, canary_percent=100)
    assert pods[0].address not in served_by(model, 30)
    model.set(old, canary, canary_percent=20)
    assert 200 < served_by(model, 300)[pods[0].address] < 280


def test_a_side_without_a_pod_gets_nothing(model, pods):
    old, canary = group(pods[0]), group(pods[1], is_canary=True)

    model.set((old[0], []), canary, canary_percent=0)
    assert served_by(model, 10) == {pods[1].address: 10}
    model.set(old, (canary[0], []), canary_percent=100)
    assert served_by(model, 10) == {pods[0].address: 10}


def test_a_promoted_canary_loses_no_request(model, pods, pool):
    old, new, _ = pods
    model.set(group(old), group(new, is_canary=True), canary_percent=100)
    new.gate.clear()
    calls = [pool.submit(model.post) for _ in range(4)]
    model.wait_until(queued=3)

    model.set(group(old), group(new))
    new.gate.set()

    assert all(call.result().ok for call in calls)
    assert served_by(model, 10).keys() == {old.address, new.address}
