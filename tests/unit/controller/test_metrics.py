import json

import pytest
from prometheus_client import generate_latest

from npuserve.controller.cache import Cache
from npuserve.controller.card_seconds import CardSeconds
from npuserve.controller.metrics import OperatorMetrics
from npuserve.controller.queue import WorkQueue
from npuserve.kube_objects.kinds import DEPLOYMENT, MODEL, POD, key_of
from npuserve.render.workload import SUMMARY_ANNOTATION
from tests.support.inventories import running_model


def deployment(namespace, summary):
    metadata = {"namespace": namespace, "name": "m", "uid": namespace, "resourceVersion": "1"}
    return {
        "metadata": metadata | {"annotations": {SUMMARY_ANNOTATION: summary}},
        "spec": {"replicas": 3},
    }


@pytest.mark.parametrize(
    "summary",
    [
        "not JSON",
        pytest.param("[" * 5000, id="deep"),
        pytest.param(json.dumps({"accelerator": {"type": "npu"}, "cards": 10**400}), id="huge"),
    ],
)
def test_an_edited_deployment_hides_no_other_namespaces_cards(summary):
    cache = Cache(lambda _: None)
    cache.put(DEPLOYMENT, deployment("a", summary))
    cache.put(DEPLOYMENT, deployment("b", '{"accelerator": {"type": "npu"}, "cards": 2}'))
    page = generate_latest(OperatorMetrics(cache, WorkQueue()).registry).decode()
    assert 'npuserve_cards_wanted{class="npu",namespace="b"} 6.0' in page


def test_card_seconds_count_each_pod_from_its_placement_until_it_has_gone():
    now, model = 0, running_model("us/m", ["npu-1", "npu-2"], count=2)
    cache = Cache(lambda entry: seconds.on_change(entry))
    seconds = CardSeconds(cache, clock=lambda: now)

    def put(kind, body):
        cache.put(
            kind, body | {"metadata": {"uid": "d", "resourceVersion": "1"} | body["metadata"]}
        )

    put(MODEL, model.body)
    put(DEPLOYMENT, model.deployment)
    assert list(seconds.totals()) == [(("us", "m"), "rbln-atom", 0)]
    put(POD, model.pods[0])
    now = 10
    put(POD, model.pods[1])
    now = 13
    cache.remove(POD, key_of(model.pods[1]), "m-1", 2)
    now = 20
    assert list(seconds.totals()) == [(("us", "m"), "rbln-atom", 2 * 20 + 2 * 3)]
    cache.remove(MODEL, ("us", "m"), "m", 2)
    assert list(seconds.totals()) == []
