"""Each start of Ray is costly, so what tests/e2e/test_runtimes.py shows is not repeated here."""

import json
from concurrent.futures import ThreadPoolExecutor

from hack.common import ROOT, wait_until
from tests.support.frameworks import adapter

APPLICATIONS = ROOT / "tests/support/applications/ray"


def ray_serve(application, cards=1, artifact=APPLICATIONS, parameters=None):
    config = {
        "modelName": "triple",
        "accelerator": {"type": "rbln-atom", "count": cards, "rayResource": "RBLN"},
        "runtime": {"application": application, "parameters": parameters or {}},
    }
    return adapter("ray-serve", artifact, config)


def test_an_application_gets_the_pods_cards_is_counted_and_drains():
    with ray_serve("single:app", cards=2) as server, ThreadPoolExecutor() as pool:
        server.wait_until_ready()

        server.connect().close()
        answer = server.post("/", {"value": 14}).json()
        assert (answer["result"], answer["cards"], len(answer["ids"])) == (42, 2, 1)

        assert server.post("/", {"no value": 0}).status == 500
        wait_until("the log", lambda: server.metric("npuserve_request_duration_seconds_count") == 2)
        assert server.metric("npuserve_requests_total", outcome="success") == 1
        assert server.metric("npuserve_requests_total", outcome="server_error") == 1
        wait_until("the replica's error in the log", lambda: "KeyError: 'value'" in server.log, 60)

        kept_alive = server.connect()
        kept_alive.request("POST", "/", json.dumps({"value": 1, "seconds": 4}))
        slow = pool.submit(kept_alive.getresponse)
        wait_until("the request", lambda: server.metric("npuserve_requests_in_flight") == 1, 60)
        server.terminate()

        response = slow.result()
        assert (response.status, json.load(response)["result"]) == (200, 3)
        assert response.getheader("Connection") == "close"
        assert server.process.wait(timeout=120) == 0


def test_an_import_error_is_reported_with_its_last_lines(tmp_path):
    (tmp_path / "shop.py").write_text("import torchvision_that_is_missing\n")
    with ray_serve("shop:app", artifact=tmp_path) as server:
        failure = server.failure()

    assert failure["reason"] == "ApplicationFailed"
    assert 'shop.py", line 1' in failure["message"]
    assert failure["message"].endswith("No module named 'torchvision_that_is_missing'")


def test_a_failing_constructor_is_reported_with_its_last_lines():
    with ray_serve("faulty:missing_weights", parameters={"weights": "absent.rbln"}) as server:
        failure = server.failure()

    assert failure["reason"] == "ApplicationFailed"
    assert "No such file or directory: 'absent.rbln'" in failure["message"]


def test_replicas_that_together_need_too_many_cards_are_reported_with_the_remedy():
    with ray_serve("faulty:too_many_replicas") as server:
        failure = server.failure()

    assert failure["reason"] == "RayResourceUnavailable"
    assert "needs 2 of the Ray resource RBLN" in failure["message"]
    assert "spec.accelerator.count" in failure["message"]
