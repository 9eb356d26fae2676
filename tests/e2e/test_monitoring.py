"""A real Prometheus scrapes the cluster as the chart's PodMonitors say, and runs every query."""

import json
import os
import re
import subprocess

import pytest
import requests
import yaml

from hack.cluster.layout import RELEASE
from hack.cluster.release import CHART, VALUES
from hack.tools import tool
from tests.support.affine_models import upload_affine
from tests.support.cluster import OPERATOR, SYSTEM_NAMESPACE, kubectl
from tests.support.cluster_programs import free_address, running
from tests.support.load import steady_load
from tests.support.streams import apply_simulated, steady_streams


@pytest.fixture(scope="module")
def offered():
    """What the chart renders with all monitoring on, by kind."""
    switches = "monitoring.podMonitor=true,monitoring.rules=true,monitoring.dashboard=true"
    command = [tool("helm"), "template", RELEASE, CHART, f"--namespace={SYSTEM_NAMESPACE}"]
    command += [f"--values={VALUES}", f"--set={switches}", "--show-only=templates/monitoring.yaml"]
    objects = {}
    for each in yaml.safe_load_all(subprocess.check_output(command)):
        objects.setdefault(each["kind"], []).append(each)
    return objects


def scrape_job(monitor, models_namespace):
    """A PodMonitor, as the Prometheus Operator translates it."""
    spec = monitor["spec"]
    (endpoint,) = spec["podMetricsEndpoints"]
    selector = ",".join(f"{k}={v}" for k, v in spec["selector"]["matchLabels"].items())
    discovery = {
        "role": "pod",
        "kubeconfig_file": os.environ["KUBECONFIG"],
        "namespaces": {"names": spec["namespaceSelector"].get("matchNames", [models_namespace])},
        "selectors": [{"role": "pod", "label": selector}],
    }
    port_name = "__meta_kubernetes_pod_container_port_name"
    relabelings = [
        {"action": "keep", "source_labels": [port_name], "regex": endpoint["port"]},
        {"source_labels": ["__meta_kubernetes_namespace"], "target_label": "namespace"},
        *(
            {"source_labels": each["sourceLabels"], "target_label": each["targetLabel"]}
            for each in endpoint.get("relabelings", [])
        ),
    ]
    return {
        "job_name": monitor["metadata"]["name"],
        "honor_labels": endpoint.get("honorLabels", False),
        "kubernetes_sd_configs": [discovery],
        "relabel_configs": relabelings,
    }


@pytest.fixture
def query(offered, namespace, tmp_path):
    (tmp_path / "rules.yaml").write_text(json.dumps(offered["PrometheusRule"][0]["spec"]))
    config = {
        "global": {"scrape_interval": "2s", "evaluation_interval": "2s"},
        "rule_files": ["rules.yaml"],
        "scrape_configs": [scrape_job(each, namespace.name) for each in offered["PodMonitor"]],
    }
    (tmp_path / "config.yaml").write_text(json.dumps(config))
    address = free_address()

    def run(expression):
        url = f"http://{address}/api/v1/query"
        answer = requests.post(url, data={"query": expression}, timeout=60).json()
        assert answer["status"] == "success", (expression, answer)
        return answer["data"]["result"]

    options = [f"--config.file={tmp_path}/config.yaml", f"--storage.tsdb.path={tmp_path}/data"]
    options.append(f"--web.listen-address={address}")
    with running("prometheus", *options, ready_url=f"http://{address}/-/ready"):
        yield run


def test_every_query_of_the_dashboard_and_the_alerts_finds_its_data(offered, namespace, query):
    here = f'namespace="{namespace.name}"'

    def expect(expression):
        namespace.wait_for(expression, lambda: query(expression))

    sleepy = {"minReplicas": 0, "maxReplicas": 1, "idleAfter": "5s"}
    uri, cards = upload_affine(namespace, 2), {"type": "simulated-npu"}
    namespace.apply_model("m", uri, accelerator=cards, autoscaling=sleepy)
    namespace.apply_model("greedy", uri, accelerator=cards | {"count": 9})
    apply_simulated(namespace, "chat", "--token-seconds=0.2")
    namespace.wait_condition("m", "Ready", reason="Asleep")
    namespace.patch_model("m", artifact={"uri": upload_affine(namespace, 3)})
    namespace.wait_condition("m", "Ready", reason="Asleep")
    namespace.wait_ready("m")

    dashboard = json.loads(offered["ConfigMap"][0]["data"]["npuserve.json"])
    charts = [target["expr"] for panel in dashboard["panels"] for target in panel["targets"]]
    menus = [each["query"] for each in dashboard["templating"]["list"] if each["type"] == "query"]
    charts += [
        re.sub(r"label_values\((.*), (\w+)\)", r'\1{\2!=""}', m).replace("}{", ",") for m in menus
    ]
    rules = offered["PrometheusRule"][0]["spec"]["groups"][0]["rules"]
    variables = {"$namespace": namespace.name, "$model": ".*", "$__rate_interval": "5m"}
    variables["$__range"] = "1h"

    chat = namespace.wait_ready("chat")
    with steady_load(namespace, "m", grpc=False), steady_streams(chat, "chat", callers=1):
        for chart in charts:
            expect(re.sub(r"\$\w+", lambda found: variables[found[0]], chart))
        expect(f'npuserve_cards_held{{{here}, class="simulated-npu"}} == 1')
        expect(f'npuserve_cards_wanted{{{here}, class="simulated-npu"}} == 10')
        expect(f'npuserve_card_seconds_total{{{here}, inference_model="m"}} > 5')
        expect(f'npuserve_card_seconds_total{{{here}, inference_model="greedy"}} == 0')
        expect(f'npuserve_rollouts_total{{{here}, outcome="promoted"}} == 1')
        expect(f'npuserve_requests_total{{{here}, inference_model="m", revision!=""}} > 0')
        for rule in rules:
            query(rule["expr"])
            for metric in re.findall(r"npuserve_\w+", rule["expr"]):
                expect(metric)

    for alert in "NpuserveModelStalled", "NpuserveModelUnavailable":
        expect(f'ALERTS{{alertname="{alert}", {here}, inference_model="greedy"}}')
    expect('ALERTS{alertname="NpuserveCardsShort", class="simulated-npu"}')
    expect(f'absent(ALERTS{{{here}, inference_model="m"}})')
    expect('absent(ALERTS{alertname="NpuserveOperatorDown"})')


@pytest.mark.parametrize("component", [OPERATOR, "app.kubernetes.io/component=activator"])
def test_logs_are_json(component):
    arguments = (f"--namespace={SYSTEM_NAMESPACE}", "logs", f"--selector={component}", "--tail=500")
    lines = kubectl(*arguments).splitlines()
    assert lines
    for line in lines:
        assert json.loads(line).keys() >= {"level", "message", "timestamp"}
