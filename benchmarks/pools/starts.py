"""How soon a member first answers, and answers after an unload, beside a model with its own pod."""

import re
from collections import defaultdict
from collections.abc import Iterator
from statistics import median

import requests

from benchmarks.pools.pool import CARD
from benchmarks.report import median_and_range
from benchmarks.scaling.starts import time_command, time_wake, upload_model
from hack.common import HackError, progress
from npuserve.api import API_VERSION
from tests.support.cluster import SECRET, Namespace

_POOL = "shared"
# With room for one member, a request to this one unloads any other.
_NEIGHBOUR = "neighbour"
_ROWS = {
    "apply": "`kubectl apply` to the first answer",
    "idle": "A request to an unloaded member, or a sleeping model",
}


def compare_starts(namespace: Namespace, rounds: int) -> Iterator[str]:
    uri, digest = upload_model(namespace)
    spec = {
        "accelerator": CARD,
        "capacity": {"models": 1},
        "credentials": {"secretRef": {"name": SECRET}},
    }
    pool = {"apiVersion": API_VERSION, "kind": "ModelPool", "metadata": {"name": _POOL}}
    namespace.apply(pool | {"spec": spec})
    _time_apply(namespace, _NEIGHBOUR, uri, digest, pool={"name": _POOL})
    members, owners = defaultdict[str, list[float]](list), defaultdict[str, list[float]](list)
    for number in range(rounds):
        progress(f"Starts, round {number + 1} of {rounds}")
        name = f"member-{number}"
        members["apply"].append(_time_apply(namespace, name, uri, digest, pool={"name": _POOL}))
        members["idle"].append(_time_reload(namespace, name))
        name = f"own-pod-{number}"
        owners["apply"].append(_time_apply(namespace, name, uri, digest, accelerator=CARD))
        owners["idle"].append(_time_sleeper(namespace, name))

    yield "| Time | Member, ms | Pod of its own, ms | Times sooner |"
    yield "|---|--:|--:|--:|"
    for key, title in _ROWS.items():
        member, owner = ([seconds * 1e3 for seconds in each[key]] for each in (members, owners))
        figures = f"{median_and_range(member)} | {median_and_range(owner)}"
        yield f"| {title} | {figures} | {median(owner) / median(member):,.1f} |"


def _time_apply(namespace: Namespace, name: str, uri: str, digest: str, **spec: object) -> float:
    manifest = namespace.manifest(name, uri, artifact={"digest": digest}, **spec)
    return time_command(namespace, name, lambda: namespace.apply(manifest))


def _time_reload(namespace: Namespace, name: str) -> float:
    namespace.wait_condition(name, "Ready")
    time_wake(namespace, _NEIGHBOUR)
    before = _loads(namespace, name)
    seconds = time_wake(namespace, name)
    if _loads(namespace, name) != before + 1:
        raise HackError(f"{name} was not loaded by the request that was timed")
    return seconds


def _loads(namespace: Namespace, member: str) -> float:
    """Between rounds, only the pool has a pod."""
    (pod,) = namespace.list("pods")
    page = requests.get(f"http://{pod['status']['podIP']}:8002/metrics", timeout=30).text
    (count,) = re.findall(rf'npuserve_pool_member_loads_total{{member="{member}"}} (\S+)', page)
    return float(count)


def _time_sleeper(namespace: Namespace, name: str) -> float:
    namespace.patch_model(name, autoscaling={"minReplicas": 0, "maxReplicas": 1, "idleAfter": "5s"})
    namespace.wait_condition(name, "Ready", reason="Asleep")
    _delete_pods(namespace, name)
    seconds = time_wake(namespace, name)
    namespace.kubectl("delete", f"inferencemodel/{name}")
    _delete_pods(namespace, name)
    return seconds


def _delete_pods(namespace: Namespace, name: str) -> None:
    selector = f"npuserve.io/model={name}"
    namespace.kubectl("delete", "pods", "--selector", selector, "--grace-period=1", "--wait=false")
    namespace.wait_for("the pods to go", lambda: not namespace.list("pods", selector))
