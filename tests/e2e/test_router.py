"""The router under load, from clients that never retry."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import requests
import tritonclient.grpc as triton

from tests.support.affine_models import (
    pod_names,
    scale_served,
    upload_affine,
    wait_until_old_pods_are_gone,
)
from tests.support.cluster import kubectl, operator_stopped
from tests.support.load import request_body, steady_load
from tests.support.routed_models import (
    LEAST_LOADED,
    ROUTERS,
    answered_by_pod,
    ready_routers,
    restart_routers,
)

# Light enough for a machine that runs other tests too.
PAUSE = 0.05


def grpc_scales(client, count):
    tensor = triton.InferInput("x", [1, 4], "FP32").set_data_from_numpy(np.ones((1, 4), "f4"))
    answers = (client.infer("m", [tensor], client_timeout=60) for _ in range(count))
    return [answer.as_numpy("y")[0, 0] - 1 for answer in answers]


def wait_until_every_pod_is_called(namespace, count):
    before = answered_by_pod(namespace)

    def called():
        now = answered_by_pod(namespace)
        return sum(now[name] > before.get(name, 0) for name in now) == count

    namespace.wait_for(f"{count} pods to get requests", called)


def test_the_router_is_turned_on_replaced_and_turned_off_with_no_loss(namespace):
    namespace.apply_model("m", upload_affine(namespace, 2), replicas=2)
    namespace.wait_ready("m")
    pods = pod_names(namespace)
    with steady_load(namespace, "m", pause=PAUSE) as earlier:
        namespace.patch_model("m", routing=LEAST_LOADED)
        namespace.wait_ready("m")
    assert (earlier.failures, pod_names(namespace)) == ([], pods)

    before = answered_by_pod(namespace)
    grpc_scales(triton.InferenceServerClient(namespace.address("m", 8001)), 40)
    assert all(count - before[pod] >= 15 for pod, count in answered_by_pod(namespace).items())

    with steady_load(namespace, "m", pause=PAUSE) as load:
        namespace.apply_model("other", upload_affine(namespace, 7), routing=LEAST_LOADED)
        namespace.wait_ready("other")
        shared = f"http://npuserve-router.{namespace.name}.svc:8000"
        assert [scale_served(shared, name) for name in ("m", "other")] == [2, 7]
        namespace.kubectl("delete", "inferencemodel", "other")

        namespace.wait_for("both routers", lambda: len(ready_routers(namespace)) == 2)
        restart_routers(namespace)
        namespace.patch_model("m", routing=None)
        namespace.wait_for(
            "the model to leave", lambda: "routing" not in namespace.model("m")["status"]
        )
        namespace.wait_for("the routers to go", lambda: not namespace.list("pods", ROUTERS))
    assert (load.failures, load.scales, pod_names(namespace)) == ([], {2}, pods)
    left = namespace.list("services,networkpolicies,configmaps", "app.kubernetes.io/managed-by")
    assert [each["metadata"]["name"] for each in left] == ["m"]


def test_a_canary_gets_its_share_of_one_channel(namespace):
    canary = {"trafficPercent": 10, "minRequests": 10, "duration": "5s", "promotion": "Manual"}
    namespace.apply_model(
        "m", upload_affine(namespace, 2), routing=LEAST_LOADED, rollout={"canary": canary}
    )
    namespace.wait_ready("m")
    client = triton.InferenceServerClient(namespace.address("m", 8001))
    assert grpc_scales(client, 1) == [2]

    namespace.patch_model("m", artifact={"uri": upload_affine(namespace, 5)})
    namespace.wait_for("the canary", lambda: namespace.model("m")["status"].get("canary"))
    # Five standard deviations on either side.
    assert 25 <= grpc_scales(client, 600).count(5) <= 95
    namespace.wait_for(
        "its counts", lambda: namespace.model("m")["status"]["canary"].get("requests", 0) >= 25
    )
    assert namespace.model("m")["status"]["canary"]["trafficPercent"] == 10

    namespace.patch_model("m", rollout={"canary": {"promotion": None}})
    namespace.wait_ready("m")
    assert set(grpc_scales(client, 20)) == {5}


def test_triton_loses_no_request_in_an_update(namespace):
    namespace.apply_model(
        "m", upload_affine(namespace, 2), runtime={"name": "triton"}, routing=LEAST_LOADED
    )
    namespace.wait_ready("m")
    with steady_load(namespace, "m") as load:
        namespace.patch_model("m", artifact={"uri": upload_affine(namespace, 5)})
        namespace.wait_ready("m")
        wait_until_old_pods_are_gone(namespace, 1)
    assert (load.failures, load.scales) == ([], {2, 5})


def test_a_model_with_a_key_wakes_and_grows_by_what_waits_in_the_router(namespace):
    namespace.kubectl("create", "secret", "generic", "key", "--from-literal=key=sesame")
    namespace.apply_model(
        "m",
        upload_affine(namespace, 2),
        runtime={"backend": "simulated", "parameters": {"latency": "200ms"}},
        batching={"maxBatchSize": 1},
        # The two routers never give one pod enough requests to reach the target.
        routing=LEAST_LOADED | {"maxConcurrency": 1},
        autoscaling={"minReplicas": 0, "maxReplicas": 2, "targetConcurrency": 4, "idleAfter": "5s"},
        expose={"apiKeySecretRef": {"name": "key", "key": "key"}},
    )
    namespace.wait_condition("m", "Ready", reason="Asleep")
    wait_until_old_pods_are_gone(namespace, 0)
    shared = f"http://npuserve-router.{namespace.name}.svc:8000"

    def post(url, **headers):
        path = f"{url}/v2/models/m/infer"
        return requests.post(path, json=request_body(), headers=headers, timeout=180).status_code

    assert post(shared) == 401
    assert post(shared, Authorization="Bearer sesame") == 200

    has_grown = []

    def call_until_it_has_grown(url):
        while not has_grown:
            assert post(url, Authorization="Bearer sesame") == 200

    url = namespace.model("m")["status"]["url"]
    with ThreadPoolExecutor(10) as threads:
        callers = [threads.submit(call_until_it_has_grown, url) for _ in range(10)]
        try:
            wait_until_every_pod_is_called(namespace, 2)
        finally:
            has_grown.append(True)
    assert [caller.exception() for caller in callers] == [None] * 10
    assert post(url, Authorization="Bearer wrong") == 401


@pytest.mark.alone
def test_replacement_pods_get_traffic_while_the_operator_is_down(namespace):
    namespace.apply_model("m", upload_affine(namespace, 2), replicas=2, routing=LEAST_LOADED)
    namespace.wait_ready("m")
    namespace.wait_for("both routers", lambda: len(ready_routers(namespace)) == 2)
    node = ready_routers(namespace)[0]["spec"]["nodeName"]
    with steady_load(namespace, "m", pause=PAUSE) as load, operator_stopped():
        namespace.kubectl("delete", "pod", min(pod_names(namespace)))
        wait_until_every_pod_is_called(namespace, 2)
        try:
            drain = (f"--pod-selector={ROUTERS}", "--delete-emptydir-data", "--timeout=3m")
            kubectl("drain", node, *drain)
        finally:
            kubectl("uncordon", node)
        namespace.wait_for("both routers", lambda: len(ready_routers(namespace)) == 2)
        addresses = [pod["status"]["podIP"] for pod in ready_routers(namespace)]
        assert [scale_served(f"http://{address}:8000") for address in addresses] == [2, 2]
    assert load.failures == []
