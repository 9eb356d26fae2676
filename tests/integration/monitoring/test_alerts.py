"""A real Prometheus evaluates the chart's alerts on the operator's own metrics page."""

import contextlib
import json

from prometheus_client import Counter, start_http_server

from hack.cluster.release import CHART
from hack.common import wait_until
from npuserve.controller.cache import Cache
from npuserve.controller.metrics import OperatorMetrics
from npuserve.controller.queue import WorkQueue
from npuserve.kube_objects.kinds import MODEL
from tests.support.cluster_programs import answer_from, free_address, running


def model(name, condition, status, reason, *, is_available=True):
    conditions = [{"type": condition, "status": status, "reason": reason}]
    conditions.append({"type": "Available", "status": str(is_available), "reason": reason})
    return {
        "metadata": {"namespace": "us", "name": name, "uid": name, "resourceVersion": "1"},
        "spec": {},
        "status": {"conditions": conditions},
    }


def registry_of(*models):
    cache = Cache(lambda _: None)
    for each in models:
        cache.put(MODEL, each)
    return OperatorMetrics(cache, WorkQueue()).registry


@contextlib.contextmanager
def alerting_on(registry, folder):
    """Yields a function that lists the models' alerts, each with the seconds until it fires."""
    page, _ = start_http_server(0, "127.0.0.1", registry)
    targets = [{"targets": [f"127.0.0.1:{page.server_port}"]}]
    config = {
        "global": {"scrape_interval": "1s", "evaluation_interval": "1s"},
        "rule_files": [str(CHART / "monitoring/alerts.yaml")],
        "scrape_configs": [{"job_name": "operator", "static_configs": targets}],
    }
    (folder / "config.yaml").write_text(json.dumps(config))
    address = free_address()

    def alerts():
        (group,) = answer_from(f"http://{address}/api/v1/rules").json()["data"]["groups"]
        return [
            each | {"after": rule["duration"]}
            for rule in group["rules"]
            for each in rule["alerts"]
            if "inference_model" in each["labels"]
        ]

    options = [f"--config.file={folder}/config.yaml", f"--storage.tsdb.path={folder}/data"]
    options.append(f"--web.listen-address={address}")
    with page, running("prometheus", *options, ready_url=f"http://{address}/-/ready"):
        yield alerts
        page.shutdown()


def test_a_degraded_model_alerts_and_an_uneven_one_does_not(tmp_path):
    registry = registry_of(
        model("broken", "Degraded", "True", "ServerErrors"),
        model("uneven", "Balanced", "False", "UnevenLoad"),
    )
    with alerting_on(registry, tmp_path) as alerts:
        wait_until("an alert", alerts, 60)
        (alert,) = alerts()
    assert alert["labels"]["alertname"] == "NpuserveModelDegraded"
    assert alert["annotations"]["description"] == "Run `npuserve status broken -n us`."


def test_only_a_language_model_that_is_starting_gets_longer_before_it_alerts(tmp_path):
    registry = registry_of(
        model("tensors", "Reconciling", "True", "Starting", is_available=False),
        model("chat", "Reconciling", "True", "Starting", is_available=False),
        model("crashed-chat", "Stalled", "True", "Crashed", is_available=False),
        model("serving-chat", "Ready", "True", "Serving"),
    )
    # As a sidecar exports it, with the labels that the PodMonitor adds.
    labels = ("namespace", "inference_model")
    tokens = Counter("npuserve_generated_tokens_total", "", labels, registry=registry)
    for name in "chat", "crashed-chat", "serving-chat":
        tokens.labels("us", name)

    def minutes():
        found = {}
        for each in alerts():
            if each["labels"]["alertname"].endswith("Unavailable"):
                found.setdefault(each["labels"]["inference_model"], set()).add(each["after"] / 60)
        return found

    with alerting_on(registry, tmp_path) as alerts:
        wait_until("both rules to have run", lambda: {"tensors", "chat"} <= set(minutes()), 60)
        assert minutes() == {"tensors": {10}, "chat": {30}, "crashed-chat": {10, 30}}
