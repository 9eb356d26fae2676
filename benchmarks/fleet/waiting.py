"""More models than cards, with Kubernetes' own scheduler and ReplicaSets, and no kubelet."""

import contextlib
import subprocess
import time
from collections.abc import Iterator
from typing import Any

from benchmarks.fleet.fleet import Fleet
from hack.cluster.local.daemons import flags
from hack.common import wait_until
from hack.tools import tool
from tests.support.api_server import MODELS

CARDS = 100
_CARDS_PER_NODE = 4
_ALL_PODS = "/api/v1/pods"


def add_nodes(fleet: Fleet) -> None:
    room = {"cpu": "64", "memory": "256Gi", "pods": "110", "example.com/npu": str(_CARDS_PER_NODE)}
    ready = [{"type": "Ready", "status": "True"}]
    status = {"capacity": room, "allocatable": room, "conditions": ready}
    for number in range(CARDS // _CARDS_PER_NODE):
        name = f"node-{number}"
        fleet.api.call("POST", "/api/v1/nodes", {"metadata": {"name": name}, "status": status})
        # Admission taints a new node until the node controller, which does not run, has seen it.
        fleet.api.call("PATCH", f"/api/v1/nodes/{name}", {"spec": {"taints": None}})


@contextlib.contextmanager
def scheduling(fleet: Fleet) -> Iterator[None]:
    common = flags(
        kubeconfig=fleet.api.admin_kubeconfig(),
        leader_elect="false",
        secure_port=0,
        kube_api_qps=200,
        kube_api_burst=400,
    )
    only = flags(controllers="deployment-controller,replicaset-controller")
    with contextlib.ExitStack() as stack:
        for name, options in ("kube-scheduler", []), ("kube-controller-manager", only):
            log = stack.enter_context((fleet.api.folder / f"{name}.log").open("w"))
            process = subprocess.Popen([tool(name), *common, *options], stdout=log, stderr=log)
            stack.enter_context(process)
            stack.callback(process.kill)
        yield


def pods(fleet: Fleet, *, have_nodes: bool) -> list[Any]:
    selector = "spec.nodeName!=" if have_nodes else "spec.nodeName="
    found: list[Any] = fleet.api.items(_ALL_PODS, fieldSelector=selector)
    return found


def make_ready(fleet: Fleet) -> int:
    """Does a kubelet's part for each pod that has a node. Returns how many have one."""
    placed = pods(fleet, have_nodes=True)
    for pod in (pod for pod in placed if pod["status"]["phase"] == "Pending"):
        ready = {"type": "Ready", "status": "True"}
        ready["lastTransitionTime"] = pod["metadata"]["creationTimestamp"]
        status = {"phase": "Running", "conditions": [ready]}
        fleet.api.call("PATCH", f"{_path(pod)}/status", {"status": status})
    return len(placed)


def _path(pod: Any) -> str:
    return f"/api/v1/namespaces/{pod['metadata']['namespace']}/pods/{pod['metadata']['name']}"


def time_turn(fleet: Fleet, holder: Any) -> float:
    """From when a model's pod has gone until a waiting model's pod has its card."""
    metadata, node = holder["metadata"], holder["spec"]["nodeName"]
    model = f"{MODELS.format(metadata['namespace'])}/{metadata['labels']['npuserve.io/model']}"
    path = _path(holder)

    def is_stopping() -> bool:
        return "deletionTimestamp" in fleet.api.call("GET", path)["metadata"]

    def is_full() -> bool:
        on_node = fleet.api.items(_ALL_PODS, fieldSelector=f"spec.nodeName={node}")
        return len(on_node) == _CARDS_PER_NODE

    fleet.api.call("PATCH", model, {"spec": {"replicas": 0}})
    wait_until("the pod to be stopped", is_stopping, interval=0.05)
    # As long as a kubelet takes for a pod that is hurried.
    time.sleep(2)
    fleet.api.call("DELETE", path, gracePeriodSeconds=0)
    started = time.monotonic()
    wait_until("the card to be taken", is_full, interval=0.02)
    seconds = time.monotonic() - started
    make_ready(fleet)
    return seconds
