"""Looking at a routed model in the cluster: its routers, and which replicas get its requests."""

import requests

from tests.support.cluster import condition
from tests.support.frameworks import metric_sum

LEAST_LOADED = {"mode": "LeastLoaded"}
ROUTERS = "npuserve.io/role=router"


def ready_routers(namespace):
    pods = namespace.list("pods", ROUTERS)
    live = [pod for pod in pods if "deletionTimestamp" not in pod["metadata"]]
    return [pod for pod in live if condition(pod, "Ready").get("status") == "True"]


def answered_by_pod(namespace, model="m"):
    """The successes of each ready pod, by its name."""

    def successes(pod):
        page = requests.get(f"http://{pod['status']['podIP']}:8002/metrics", timeout=30).text
        return metric_sum(page, "npuserve_requests_total", outcome="success")

    ready = [p for p in namespace.pods(model) if condition(p, "Ready").get("status") == "True"]
    return {pod["metadata"]["name"]: successes(pod) for pod in ready}


def restart_routers(namespace):
    """Replaces them one at a time, as a drain does, and waits until the old ones have gone."""
    old = {pod["metadata"]["name"] for pod in ready_routers(namespace)}
    for name in old:
        namespace.kubectl("delete", "pod", name, "--wait=false")
        namespace.wait_for("a new router", lambda: len(ready_routers(namespace)) == len(old))
    namespace.wait_for(
        "the old routers to go",
        lambda: old.isdisjoint(pod["metadata"]["name"] for pod in namespace.list("pods", ROUTERS)),
    )
