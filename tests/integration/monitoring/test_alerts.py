"""A real Prometheus evaluates the chart's alerts on the operator's own metrics page."""

import json

from prometheus_client import start_http_server

from hack.cluster.release import CHART
from hack.common import wait_until
from npuserve.controller.cache import Cache
from npuserve.controller.metrics import OperatorMetrics
from npuserve.controller.queue import WorkQueue
from npuserve.kube_objects.kinds import MODEL
from tests.support.cluster_programs import answer_from, free_address, running


def model(name, condition, status, reason):
    return {
        "metadata": {"namespace": "us", "name": name, "uid": name, "resourceVersion": "1"},
        "spec": {},
        "status": {"conditions": [{"type": condition, "status": status, "reason": reason}]},
    }


def test_a_degraded_model_alerts_and_an_uneven_one_does_not(tmp_path):
    cache = Cache(lambda _: None)
    cache.put(MODEL, model("broken", "Degraded", "True", "ServerErrors"))
    cache.put(MODEL, model("uneven", "Balanced", "False", "UnevenLoad"))
    page, _ = start_http_server(0, "127.0.0.1", OperatorMetrics(cache, WorkQueue()).registry)
    targets = [{"targets": [f"127.0.0.1:{page.server_port}"]}]
    config = {
        "global": {"scrape_interval": "1s", "evaluation_interval": "1s"},
        "rule_files": [str(CHART / "monitoring/alerts.yaml")],
        "scrape_configs": [{"job_name": "operator", "static_configs": targets}],
    }
    (tmp_path / "config.yaml").write_text(json.dumps(config))
    address = free_address()

    def alerts():
        found = answer_from(f"http://{address}/api/v1/alerts").json()["data"]["alerts"]
        return [each for each in found if "inference_model" in each["labels"]]

    options = [f"--config.file={tmp_path}/config.yaml", f"--storage.tsdb.path={tmp_path}/data"]
    options.append(f"--web.listen-address={address}")
    with page, running("prometheus", *options, ready_url=f"http://{address}/-/ready"):
        wait_until("an alert", alerts, 60)
        (alert,) = alerts()
        page.shutdown()
    assert alert["labels"]["alertname"] == "NpuserveModelDegraded"
    assert alert["annotations"]["description"] == "Run `npuserve status broken -n us`."
