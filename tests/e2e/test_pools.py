"""ModelPools: many models on one card, which come, change and go without a lost request."""

import numpy as np
import pytest
import requests
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.tree import DecisionTreeClassifier

from tests.support import tiny_models
from tests.support.affine_models import pod_names, scale_served, upload_affine
from tests.support.cli import npuserve
from tests.support.cluster import TIMEOUT, operator_stopped
from tests.support.hexagon import emulated
from tests.support.load import grpc_sender, request_body, steady_load
from tests.support.routed_models import LEAST_LOADED
from tests.support.sdk_image import WITH_SDK_IMAGE, sdk_image
from tests.support.sklearn_models import export, text_classifier

POOL, MEMBER = "pool/p", {"name": "p"}
SHOUTER = b"""
from npuserve_runtime import Handler, Tensor

class Model(Handler):
    inputs = [Tensor("text", "BYTES", [])]
    outputs = [Tensor("loud", "BYTES", [])]

    def preprocess(self, request):
        return {"text": request.body}

    def predict(self, inputs):
        return {"loud": [each.upper() for each in inputs["text"]]}

    def postprocess(self, outputs, request):
        return outputs["loud"].item()
"""


def pool_on(namespace, card_pool, cards=1, **spec):
    card = {"type": card_pool({"npu-1": cards}).name}
    namespace.apply_pool("p", accelerator=card, **spec)
    return card


def checks_for(scale):
    expected = {"outputs": [{"data": [scale + 1] * 4}]}
    return {"checks": [{"request": request_body(), "expect": expected}]}


def pods_and_restarts(namespace):
    def restarts(status):
        containers = status["containerStatuses"] + status["initContainerStatuses"]
        return sum(each["restartCount"] for each in containers)

    return {pod["metadata"]["name"]: restarts(pod["status"]) for pod in namespace.pods(POOL)}


def outputs(namespace, name, tensor):
    url = f"{namespace.wait_ready(name)}/v2/models/{name}/infer"
    reply = requests.post(url, json={"inputs": [tensor]}, timeout=TIMEOUT)
    assert reply.ok, f"{name}: {reply.text}"
    return {each["name"]: each["data"] for each in reply.json()["outputs"]}


@WITH_SDK_IMAGE
@pytest.mark.timeout(1800)
def test_thirty_members_of_all_kinds_share_a_card_that_holds_ten(namespace, card_pool, tmp_path):
    rows = np.random.default_rng(0).random((40, 4), np.float32)
    labels = (rows[:, 0] > rows[:, 1]).astype(np.int64)
    estimators = {
        "logistic": LogisticRegression().fit(rows, labels),
        "tree": DecisionTreeClassifier(random_state=0).fit(rows, labels),
        "forest": RandomForestClassifier(5, random_state=0).fit(rows, labels),
    }
    for name, estimator in estimators.items():
        export(tmp_path / name / "model.onnx", estimator, rows[:1])
    text_classifier(tmp_path / "reviews/model.onnx")
    source = tiny_models.affine(tmp_path / "source.onnx", scale=2)
    npuserve("compile", source, "--target=qnn", "--buckets=1", "--output", tmp_path / "hexagon")
    scales = {f"affine-{scale}": scale for scale in range(2, 26)}
    uris = {name: upload_affine(namespace, scale) for name, scale in scales.items()}
    uris |= {n: namespace.upload(tmp_path / n, n) for n in [*estimators, "reviews", "hexagon"]}
    uris["shouter"] = namespace.upload({"handler.py": SHOUTER}, "shouter")
    runtimes = {"hexagon": emulated(hang_timeout="5m"), "shouter": {"handler": "handler:Model"}}
    assert len(uris) == 30

    pool_on(namespace, card_pool, capacity={"models": 10}, runtime={"image": sdk_image()})
    namespace.apply(
        *(
            namespace.manifest(n, uri, pool=MEMBER, runtime=runtimes.get(n))
            for n, uri in uris.items()
        )
    )

    for name, scale in scales.items():
        assert scale_served(namespace.wait_ready(name), name) == scale
        assert grpc_sender(namespace.address(name, 8001), name, timeout=TIMEOUT)() == scale + 1
    features = {"name": "X", "datatype": "FP32", "shape": [8, 4], "data": rows[:8].tolist()}
    for name, estimator in estimators.items():
        answer = outputs(namespace, name, features)
        assert answer["output_label"] == estimator.predict(rows[:8]).tolist()
    review = {"name": "X", "datatype": "BYTES", "shape": [1], "data": ["A GOOD Film"]}
    assert outputs(namespace, "reviews", review)["output_label"] == ["praise"]
    on_hexagon = outputs(namespace, "hexagon", request_body()["inputs"][0])
    assert on_hexagon["y"] == pytest.approx([3] * 4, abs=0.01)
    shouted = requests.post(namespace.wait_ready("shouter"), b"hello", timeout=TIMEOUT)
    assert shouted.content == b"HELLO"

    assert list(pods_and_restarts(namespace).values()) == [0]
    assert len(namespace.list("pods")) == 1
    assert namespace.model(POOL)["status"]["members"] == 30
    (pod,) = namespace.pods(POOL)
    page = requests.get(f"http://{pod['status']['podIP']}:8002/metrics", timeout=60).text
    is_loaded = [line[-3:] for line in page.splitlines() if "npuserve_pool_member_loaded{" in line]
    assert (len(is_loaded), is_loaded.count("1.0")) == (30, 10)
    own = requests.get(f"http://{namespace.address('affine-2', 8002)}/metrics", timeout=60).text
    assert '"affine-2"' in own
    assert "affine-3" not in own


def test_a_member_is_updated_on_the_only_card_and_a_bad_revision_meets_no_caller(
    namespace, card_pool
):
    pool_on(namespace, card_pool)
    namespace.apply_model("m", upload_affine(namespace, 2), pool=MEMBER, rollout=checks_for(2))
    namespace.apply_model("other", upload_affine(namespace, 7), pool=MEMBER)
    namespace.wait_ready("m")
    namespace.wait_ready("other")
    pods = pods_and_restarts(namespace)

    with steady_load(namespace, "m") as load, steady_load(namespace, "other") as beside:
        namespace.patch_model("m", artifact={"uri": upload_affine(namespace, 4)})
        namespace.wait_condition("m", "Stalled", reason="ChecksFailed")
        junk = namespace.upload({"model.onnx": b"junk"}, "junk")
        namespace.patch_model("m", artifact={"uri": junk}, rollout=None)
        namespace.wait_condition("m", "Stalled", reason="ModelLoadFailed")
        good = {"uri": upload_affine(namespace, 3)}
        namespace.patch_model("m", artifact=good, rollout=checks_for(3))
        namespace.wait_condition("m", "Ready", reason="Serving")
        namespace.wait_for("the new answers", lambda: 3 in load.scales)

    assert (load.failures, load.scales) == ([], {2, 3})
    assert (beside.failures, beside.scales) == ([], {7})
    assert pods_and_restarts(namespace) == pods


def test_a_model_moves_into_a_pool_and_out_again_with_one_field(namespace, card_pool):
    card = pool_on(namespace, card_pool, cards=2)
    namespace.apply_model("m", upload_affine(namespace, 2), accelerator=card)
    namespace.wait_ready("m")

    def listed_accelerator():
        return namespace.kubectl("get", "inferencemodels", "--no-headers").split()[4]

    def own_pods():
        return namespace.list("pods", "npuserve.io/model=m,npuserve.io/role=server")

    with steady_load(namespace, "m") as load:
        namespace.patch_model("m", pool=MEMBER)
        namespace.wait_condition("m", "Ready", reason="Serving")
        namespace.wait_for("its own pod to go", lambda: not own_pods())
        assert listed_accelerator() == "p"

        namespace.patch_model("m", pool=None)
        namespace.wait_condition("m", "Ready", reason="Serving")
        namespace.wait_for(
            "the pool to let go", lambda: "pool" not in namespace.model("m")["status"]
        )
        assert (len(own_pods()), listed_accelerator()) == (1, card["type"])

    assert (load.failures, load.scales) == ([], {2})


def test_a_pool_rolls_under_a_routed_member_and_one_with_a_key(namespace, card_pool):
    namespace.kubectl("create", "secret", "generic", "keys", "--from-literal=key=sesame")
    pool_on(namespace, card_pool, cards=2, credentials={"apiKeySecretRefs": [{"name": "keys"}]})
    uri, locked = upload_affine(namespace, 2), {"apiKeySecretRef": {"name": "keys", "key": "key"}}
    namespace.apply_model("m", uri, pool=MEMBER)
    namespace.apply_model("routed", uri, pool=MEMBER, routing=LEAST_LOADED)
    namespace.apply_model("locked", uri, pool=MEMBER, expose=locked)
    url = f"{namespace.wait_ready('locked')}/v2/models/locked/infer"
    namespace.wait_ready("m")
    namespace.wait_for(
        "the router",
        lambda: namespace.model("routed")["status"].get("routing", {}).get("state") == "Routed",
    )
    pods = pod_names(namespace, POOL)

    with steady_load(namespace, "m") as load, steady_load(namespace, "routed") as routed:
        namespace.patch_model(POOL, capacity={"models": 5})
        namespace.wait_condition(POOL, "Ready", reason="Serving")
        namespace.wait_for(
            "the old pod to go", lambda: not any(namespace.get("pod", name) for name in pods)
        )

    assert (load.failures, routed.failures) == ([], [])
    for headers, status in ({}, 401), ({"Authorization": "Bearer sesame"}, 200):
        reply = requests.post(url, json=request_body(), headers=headers, timeout=60)
        assert reply.status_code == status


def test_a_pool_grows_and_shrinks_with_the_load_of_all_its_members(namespace, card_pool):
    policy = {"maxReplicas": 2, "targetConcurrency": 5, "scaleDownAfter": "5s"}
    pool_on(namespace, card_pool, cards=2, autoscaling=policy)
    slow = {"runtime": {"parameters": {"latency": "200ms"}}, "batching": {"buckets": [1]}}
    for name in "a", "b":
        namespace.apply_model(name, upload_affine(namespace, 2), pool=MEMBER, **slow)
        namespace.wait_ready(name)

    # Each has four callers, which is under the target.
    with steady_load(namespace, "a") as first, steady_load(namespace, "b") as second:
        namespace.wait_for(
            "a second replica", lambda: namespace.model("a")["status"]["readyReplicas"] == 2
        )

    assert (first.failures, second.failures) == ([], [])
    namespace.wait_for("one replica", lambda: len(namespace.pods(POOL)) == 1)


def test_a_pool_sleeps_and_a_request_for_any_member_wakes_it(namespace, card_pool):
    sleepy = {"minReplicas": 0, "maxReplicas": 1, "idleAfter": "5s"}
    pool_on(namespace, card_pool, autoscaling=sleepy)
    namespace.apply_model("m", upload_affine(namespace, 2), pool=MEMBER)
    namespace.apply_model("other", upload_affine(namespace, 3), pool=MEMBER)
    url = namespace.wait_ready("other")
    namespace.wait_ready("m")

    def wait_until_asleep():
        namespace.wait_for("the pool to sleep", lambda: not namespace.pods(POOL))
        namespace.wait_condition("m", "Ready", reason="Asleep")

    wait_until_asleep()
    assert scale_served(url, "other") == 3
    assert grpc_sender(namespace.address("m", 8001), "m", timeout=TIMEOUT)() == 3

    wait_until_asleep()
    namespace.patch_model("other", artifact={"uri": upload_affine(namespace, 4)})
    namespace.wait_condition("other", "Ready")
    assert scale_served(url, "other") == 4


def test_what_cannot_work_is_refused_by_name(namespace, card_pool):
    uri = upload_affine(namespace, 2)
    pool_on(namespace, card_pool, capacity={"memory": "100Mi"})
    namespace.apply_pool("single", accelerator={"type": "graphcore-c600"})
    namespace.apply_model("lost", uri, pool={"name": "nowhere"})
    namespace.apply_model("many", uri, pool=MEMBER, replicas=2)
    silent = {"backend": "onnx", "parameters": {"provider": "CPUExecutionProvider"}}
    namespace.apply_model("unsized", uri, pool=MEMBER, runtime=silent)
    namespace.apply_model("huge", uri, pool=MEMBER, runtime={"parameters": {"memory": "1Gi"}})
    namespace.apply_model("fits", uri, pool=MEMBER | {"memory": "60Mi"}, runtime=silent)

    namespace.wait_condition("pool/single", "Stalled", reason="CardNotShareable")
    namespace.wait_condition("many", "Stalled", reason="UnsupportedField", saying="spec.replicas")
    namespace.wait_condition("unsized", "Stalled", reason="SizeUnknown", saying="pool.memory")
    namespace.wait_condition("huge", "Stalled", reason="NeverFits", saying="100 MiB")
    namespace.wait_condition("lost", "Stalled", reason="PoolNotFound", saying="nowhere")
    assert scale_served(namespace.wait_ready("fits"), "fits") == 2


@pytest.mark.alone
def test_a_replacement_pod_serves_the_same_bytes_while_the_operator_is_down(namespace, card_pool):
    pool_on(namespace, card_pool)
    namespace.apply_model("m", upload_affine(namespace, 2), pool=MEMBER)
    url = namespace.wait_ready("m")
    (before,) = pod_names(namespace, POOL)

    def answer():
        try:
            return scale_served(url)
        except requests.RequestException:
            return None

    with operator_stopped():
        namespace.patch_model("m", artifact={"uri": upload_affine(namespace, 3)})
        namespace.kubectl("delete", "pod", before)
        assert namespace.wait_for("the replacement's answer", answer) == 2
    namespace.wait_for("the update", lambda: answer() == 3)
