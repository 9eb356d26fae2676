import contextlib
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import requests
import tritonclient.grpc as triton
import yaml

from hack.common import ROOT
from tests.support.affine_models import pod_names, upload_affine
from tests.support.cluster import SYSTEM_NAMESPACE, KubectlError, image, kubectl, merged
from tests.support.load import request_body, steady_load
from tests.support.manifests import DIGEST

SLEEPY = {"minReplicas": 0, "maxReplicas": 1, "idleAfter": "5s"}
SERVERS = "npuserve.io/role=server"


def scaling(namespace):
    return namespace.model("m")["status"].get("autoscaling", {})


def wait_for_state(namespace, *states):
    namespace.wait_for(f"one of {states}", lambda: scaling(namespace).get("state") in states)


def wait_until_cards_are_free(namespace):
    namespace.wait_condition("m", "Ready", reason="Asleep")
    namespace.wait_for("the pods to go", lambda: not namespace.list("pods", SERVERS))


def diversions(namespace):
    return namespace.list("endpointslices", "endpointslice.kubernetes.io/managed-by=npuserve.io")


def post(url, session=requests):
    return session.post(f"{url}/v2/models/m/infer", json=request_body(), timeout=180)


def scale_in(answer):
    assert answer.ok, answer.text
    return answer.json()["outputs"][0]["data"][0] - 1


def grpc_scale(client):
    tensor = triton.InferInput("x", [1, 4], "FP32").set_data_from_numpy(np.ones((1, 4), "f4"))
    return client.infer("m", [tensor], client_timeout=180).as_numpy("y")[0, 0] - 1


@contextlib.contextmanager
def callers(url, count):
    """That many requests are in flight all the time. Any failure is raised."""
    stop = threading.Event()

    def call():
        while not stop.is_set():
            post(url).raise_for_status()

    with ThreadPoolExecutor(count) as threads:
        futures = [threads.submit(call) for _ in range(count)]
        try:
            yield
        finally:
            stop.set()
    for future in futures:
        future.result()


def test_a_burst_spills_onto_the_fallback_and_the_spec_is_never_written(namespace, card_pool):
    pool = card_pool(per_node={"npu-1": 1})
    slow = {"backend": "simulated", "parameters": {"latency": "300ms"}}
    namespace.apply_model(
        "m",
        upload_affine(namespace, 2),
        accelerator={"type": pool.name},
        runtime=slow,
        batching={"maxBatchSize": 1},
        fallbacks=[{"accelerator": {"type": "cpu"}, "runtime": slow}],
        replicas=5,
        autoscaling={"maxReplicas": 2, "targetConcurrency": 2, "scaleDownAfter": "5s"},
    )
    url = namespace.wait_ready("m")
    assert len(namespace.pods("m")) == 1

    with callers(url, 6):
        namespace.wait_condition("m", "Ready", reason="ServingOnFallback")
        variants = namespace.model("m")["status"]["variants"]
        assert [variant["readyReplicas"] for variant in variants] == [1, 1]

    namespace.wait_for("one replica", lambda: len(namespace.pods("m")) == 1)
    assert namespace.model("m")["metadata"]["generation"] == 1


def test_without_autoscaling_an_hpa_drives_the_replicas(namespace):
    # More cards than any node has, so that no pod need start.
    cards = {"type": "simulated-npu", "count": 9}
    pinned = {"digest": DIGEST}
    namespace.apply_model("m", "s3://models/m/", artifact=pinned, accelerator=cards)
    target = {"apiVersion": "npuserve.io/v1alpha1", "kind": "InferenceModel", "name": "m"}
    namespace.apply(
        {
            "apiVersion": "autoscaling/v2",
            "kind": "HorizontalPodAutoscaler",
            "metadata": {"name": "m"},
            "spec": {"scaleTargetRef": target, "minReplicas": 2, "maxReplicas": 3},
        }
    )
    namespace.wait_for("two pods", lambda: len(namespace.pods("m")) == 2)


def test_a_model_sleeps_is_updated_asleep_and_wakes_on_either_protocol(namespace):
    example = yaml.safe_load((ROOT / "examples/scale-to-zero/model.yaml").read_text())["spec"]
    del example["artifact"]
    spec = merged(example, {"autoscaling": {"idleAfter": "5s"}})
    namespace.apply_model("m", upload_affine(namespace, 2), **spec)
    wait_until_cards_are_free(namespace)
    url = namespace.wait_ready("m")
    namespace.wait_condition("m", "Available")
    client = triton.InferenceServerClient(namespace.address("m", 8001))
    asleep = namespace.model("m")

    assert requests.get(f"{url}/v2/health/ready", timeout=30).ok
    assert client.is_model_ready("m")
    with pytest.raises(requests.RequestException):
        requests.get(f"http://{namespace.address('m', 8002)}/metrics", timeout=2)
    namespace.patch_model("m", artifact={"uri": upload_affine(namespace, 3)})
    namespace.wait_condition("m", "Ready", reason="Asleep")
    assert namespace.model("m")["status"]["revision"] != asleep["status"]["revision"]
    assert scaling(namespace) == asleep["status"]["autoscaling"]

    with ThreadPoolExecutor() as threads:
        over_http = threads.submit(post, url)
        assert grpc_scale(client) == 3
        assert scale_in(over_http.result()) == 3

    # Requests far shorter than the gaps between readings keep it awake, and none is lost as the
    # activators leave the path.
    with steady_load(namespace, "m") as tally:
        pods = pod_names(namespace)
        wait_for_state(namespace, "Awake")
        assert not diversions(namespace)
        assert grpc_scale(client) == 3
        assert pod_names(namespace) == pods
    assert not tally.failures


def test_no_request_is_lost_at_any_step_of_falling_asleep(namespace):
    namespace.apply_model("m", upload_affine(namespace, 2), autoscaling=SLEEPY)
    url = namespace.wait_ready("m")
    client, session = triton.InferenceServerClient(namespace.address("m", 8001)), requests.Session()

    def ask():
        assert scale_in(post(url, session)) == 2
        assert grpc_scale(client) == 2

    ask()
    # On connections that were open before, and on new ones.
    for steps in ("Diverting", "Asleep"), ("Asleep",):
        wait_for_state(namespace, *steps)
        with callers(url, 3):
            ask()


def test_a_bad_update_is_rolled_back_while_the_request_that_woke_it_waits(namespace):
    namespace.apply_model("m", upload_affine(namespace, 2), autoscaling=SLEEPY)
    namespace.wait_condition("m", "Ready", reason="Asleep")
    namespace.patch_model("m", artifact={"uri": namespace.upload({"model.onnx": b"junk"}, "bad")})
    wait_until_cards_are_free(namespace)

    assert scale_in(post(namespace.wait_ready("m"))) == 2
    namespace.wait_condition("m", "Stalled", saying="rolled back")


def test_a_network_policy_keeps_a_model_awake_unless_its_owner_opts_in(namespace):
    namespace.apply_model("m", upload_affine(namespace, 2), autoscaling=SLEEPY)
    namespace.wait_condition("m", "Ready", reason="Asleep")
    (diversion,) = diversions(namespace)
    door = f"{diversion['endpoints'][0]['addresses'][0]}:{scaling(namespace)['activatorPort']}"

    def is_open():
        with contextlib.suppress(requests.ConnectionError):
            return requests.get(f"http://{door}/v2/health/live", timeout=30).ok

    assert is_open()
    # It admits everybody, so that the test also holds where policies are enforced.
    policy = {"podSelector": {"matchLabels": {"npuserve.io/model": "m"}}, "ingress": [{}]}
    namespace.apply(
        {
            "apiVersion": "networking.k8s.io/v1",
            "kind": "NetworkPolicy",
            "metadata": {"name": "guard"},
            "spec": policy,
        }
    )
    namespace.wait_condition("m", "SleepAllowed", "False", reason="NetworkPolicy", saying="guard")
    namespace.wait_for("the port to close", lambda: not is_open() and not diversions(namespace))
    namespace.wait_condition("m", "Ready", reason="Serving")

    namespace.patch_model("m", autoscaling={"sleepDespiteNetworkPolicy": True})
    namespace.wait_condition("m", "Ready", reason="Asleep")


@pytest.mark.alone
def test_a_sleeping_model_outlives_the_operator_and_the_activators(namespace):
    namespace.apply_model("m", upload_affine(namespace, 2), autoscaling=SLEEPY)
    wait_until_cards_are_free(namespace)
    url, before = namespace.wait_ready("m"), namespace.model("m")
    first = {each["addresses"][0] for each in diversions(namespace)[0]["endpoints"]}
    assert len(first) == 2

    def is_renewed():
        assert requests.get(f"{url}/v2/health/ready", timeout=30).ok
        addresses = {each["addresses"][0] for each in diversions(namespace)[0]["endpoints"]}
        return len(addresses - first) == 2

    kubectl(f"--namespace={SYSTEM_NAMESPACE}", "rollout", "restart", "deployments")
    namespace.wait_for("new activators", is_renewed)

    assert namespace.model("m") == before
    assert scale_in(post(url)) == 2


@pytest.mark.parametrize("runtime", ["triton", "ray-serve", "bentoml"])
def test_every_runtime_tells_its_load(namespace, runtime):
    slow = {"backend": "simulated", "parameters": {"latency": "300ms"}}
    namespace.apply_model(
        "m",
        upload_affine(namespace, 2),
        runtime={"name": runtime} | slow,
        batching={"maxBatchSize": 1},
        autoscaling={"maxReplicas": 2, "targetConcurrency": 2},
    )
    with callers(namespace.wait_ready("m"), 6):
        namespace.wait_for("two replicas", lambda: scaling(namespace)["replicas"] == 2)
        namespace.patch_model("m", autoscaling=SLEEPY)
    namespace.wait_condition("m", "Ready", reason="Asleep")


def test_a_custom_server_is_scaled_by_the_metrics_that_it_names(namespace):
    runtime = {
        "name": "custom",
        "image": image("operator"),
        "command": ["python", "/mnt/model/counting.py"],
        "ports": {"http": 9000, "metrics": 9090},
    }
    misspelt = {"metrics": {"inFlight": "jobs_activ", "requests": "jobs_total"}}
    policy = SLEEPY | {"maxReplicas": 2, "targetConcurrency": 1} | misspelt
    uri = namespace.upload(ROOT / "tests/support/applications/custom/counting.py")
    namespace.apply_model("m", uri, runtime=runtime, autoscaling=policy)
    namespace.wait_condition("m", "ScalingActive", "False", saying="jobs_activ ")
    assert scaling(namespace)["replicas"] == 1

    namespace.patch_model("m", autoscaling={"metrics": {"inFlight": "jobs_active"}})
    namespace.wait_condition("m", "Ready", reason="Asleep")
    url = namespace.wait_ready("m")
    with callers(url, 1):
        namespace.wait_condition("m", "Ready", reason="Serving")
        assert scaling(namespace)["replicas"] == 1
        with callers(url, 3):
            namespace.wait_for("two replicas", lambda: scaling(namespace)["replicas"] == 2)


def test_the_api_server_refuses_a_policy_that_cannot_work(namespace):
    for policy, saying in [
        ({"minReplicas": 3, "maxReplicas": 2}, "at least minReplicas"),
        (SLEEPY | {"idleAfter": "1s"}, "idleAfter must be between"),
        (SLEEPY | {"yieldAfter": "1s"}, "yieldAfter must be between"),
        (SLEEPY | {"metrics": {"inFlight": "busy"}}, "needs metrics.requests"),
    ]:
        with pytest.raises(KubectlError, match=saying):
            namespace.apply_model("m", "s3://models/m/", autoscaling=policy)
