"""A request reaches only the model that it is for."""

import http.client

import pytest
import requests
from tritonclient.grpc import InferenceServerClient

from tests.support.gated_model import grpc_inputs
from tests.support.router import group
from tests.support.server import wait_for


def on_shared_port(router, path):
    connection = http.client.HTTPConnection(router.shared_url.removeprefix("http://"), timeout=60)
    connection.request("POST", path, body="")
    with connection.getresponse() as response:
        answer = response.status, response.read().decode()
    connection.close()
    return answer


def test_the_shared_port_serves_by_the_name_in_the_path(router, pods):
    router.new_model().set(group(pods[0]), served_name="a.b")
    router.new_model().set(group(pods[1]), served_name="a")

    for path in ("/v2/models/%s", "/v2/models/%s/infer?x=1", "/v1/models/%s:predict"):
        assert on_shared_port(router, path % "a.b") == (200, pods[0].address)
        assert on_shared_port(router, path % "a") == (200, pods[1].address)
    assert on_shared_port(router, "/v1/private/a") == (200, pods[1].address)
    for probe in ("live", "ready"):
        assert requests.get(f"{router.shared_url}/v2/health/{probe}").json() == {probe: True}


def test_the_shared_port_serves_nothing_else(router, pods):
    hidden = router.new_model().set(group(pods[0]))
    router.new_model().set(group(pods[1]), served_name="a")
    router.new_model().set(group(pods[2]), served_name="x y;\nshow info", name='"\n')

    for name in (hidden.name, "None", "A", "ab", "", "x", "x%20y", "%61"):
        status, body = on_shared_port(router, f"/v2/models/{name}/infer")
        assert (status, "no model is served" in body) == (404, True)
    for path in ("/", "/a", "/v2", "//v2/models/a", "/x/v2/models/a"):
        assert on_shared_port(router, path)[0] == 404
    assert not any(pod.received for pod in pods)


def test_a_name_that_is_withdrawn_is_no_longer_served(router, model, pods):
    model.set(group(pods[0]), served_name="a")
    model.set(group(pods[0]))

    assert on_shared_port(router, "/v2/models/a")[0] == 404


def test_a_models_port_leads_to_no_other_model(router, model, pods):
    model.set(group(pods[0]))
    other = router.new_model().set(group(pods[1]), served_name="other")
    headers = {"Host": other.url.removeprefix("http://")}

    answer = requests.post(f"{model.url}/v2/models/other/infer", headers=headers, timeout=60)

    assert answer.text == pods[0].address


def test_a_port_without_a_route_closes_its_connections(model):
    with pytest.raises(requests.ConnectionError):
        model.post()


def test_a_connection_does_not_pass_to_the_ports_next_model(model, pods, pool):
    earlier, later, service = pods
    model.set(group(earlier), uid="earlier", service_ip=service.address)
    with requests.Session() as session:
        assert model.post(session=session).ok
        earlier.gate.clear()
        calls = [pool.submit(model.post) for _ in range(2)]
        model.wait_until(queued=1)

        model.set(group(later), uid="later")
        wait_for(lambda: service.received)
        earlier.gate.set()

        assert {call.result().text for call in calls} == {earlier.address, service.address}
        with pytest.raises(requests.ConnectionError):
            model.post(session=session)
        assert not later.received
        assert model.post(session=session).text == later.address


def test_a_channel_does_not_pass_to_the_ports_next_model(model, replicas):
    model.set(group(replicas[0]), uid="earlier")
    with InferenceServerClient(model.grpc) as client:
        client.infer("m", grpc_inputs(1))

        model.set(group(replicas[1]), uid="later")

        with pytest.raises(Exception, match=r"UNAVAILABLE|RESOURCE_EXHAUSTED"):
            client.infer("m", grpc_inputs(2))
        assert not replicas[1].model.batches()
        assert client.infer("m", grpc_inputs(3)).as_numpy("y").item() == 6


def test_a_leaving_route_tells_callers_to_reconnect(model, pods):
    model.set(group(pods[0]))
    with requests.Session() as session:
        assert "Connection" not in model.post(session=session).headers
        model.set(group(pods[0]), is_leaving=True)
        model.wait_until(connections=1)

        assert model.post(session=session).headers["Connection"] == "close"
        model.wait_until(connections=0)
