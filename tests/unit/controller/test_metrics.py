import json

import pytest
from prometheus_client import generate_latest

from npuserve.controller.cache import Cache
from npuserve.controller.metrics import OperatorMetrics
from npuserve.controller.queue import WorkQueue
from npuserve.kube_objects.kinds import DEPLOYMENT
from npuserve.render.workload import SUMMARY_ANNOTATION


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
