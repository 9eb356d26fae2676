"""From a command to the first answer, beside a hand-written Deployment."""

import contextlib
import statistics
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path

import requests

from benchmarks.report import median_and_range
from benchmarks.scaling.by_hand import deployment_and_service
from hack.common import HackError, progress
from npuserve_runtime.contract.digest import folder_digest
from tests.support import tiny_models
from tests.support.affine_models import scale_served
from tests.support.cluster import Namespace
from tests.support.load import request_body

_TIMEOUT_SECONDS = 120
_CARD = {"type": "simulated-npu"}
_ROWS = (
    ("Apply, digest pinned", "pinned", "apply by hand"),
    ("Apply, no digest", "unpinned", "apply by hand"),
    ("Wake", "wake", "scale by hand"),
)


def upload_model(namespace: Namespace) -> tuple[str, str]:
    """Its URI and its digest."""
    with tempfile.TemporaryDirectory() as folder:
        tiny_models.affine(Path(folder, "model.onnx"))
        return namespace.upload(Path(folder)), folder_digest(Path(folder))


def compare_starts(namespace: Namespace, rounds: int) -> Iterator[str]:
    uri, digest = upload_model(namespace)
    times: dict[str, list[float]] = defaultdict(list)
    for number in range(rounds):
        progress(f"Starts, round {number + 1} of {rounds}")
        for name, seconds in _round(namespace, number, uri, digest).items():
            times[name].append(seconds)

    yield "| Time to the first answer | npuserve, s | Hand-written Deployment, s | Ratio |"
    yield "|---|--:|--:|--:|"
    for title, ours, theirs in _ROWS:
        ratio = statistics.median(times[ours]) / statistics.median(times[theirs])
        figures = " | ".join(median_and_range(times[each], 1) for each in (ours, theirs))
        yield f"| {title} | {figures} | {ratio:.2f} |"


def _round(namespace: Namespace, number: int, uri: str, digest: str) -> dict[str, float]:
    times = {}
    name = f"by-hand-{number}"
    by_hand = deployment_and_service(name, uri, digest)
    times["apply by hand"] = time_command(namespace, name, lambda: namespace.apply(*by_hand))
    namespace.kubectl("scale", f"deployment/{name}", "--replicas=0")
    _delete_pods(namespace)
    times["scale by hand"] = time_command(
        namespace, name, lambda: namespace.kubectl("scale", f"deployment/{name}", "--replicas=1")
    )
    namespace.kubectl("delete", f"deployment/{name}")
    _delete_pods(namespace)

    name = f"pinned-{number}"
    manifest = namespace.manifest(name, uri, accelerator=_CARD, artifact={"digest": digest})
    times["pinned"] = time_command(namespace, name, lambda: namespace.apply(manifest))
    namespace.kubectl("delete", f"inferencemodel/{name}")
    _delete_pods(namespace)

    name = f"unpinned-{number}"
    manifest = namespace.manifest(name, uri, accelerator=_CARD)
    times["unpinned"] = time_command(namespace, name, lambda: namespace.apply(manifest))
    namespace.patch_model(name, autoscaling={"minReplicas": 0, "maxReplicas": 1, "idleAfter": "5s"})
    namespace.wait_condition(name, "Ready", reason="Asleep")
    _delete_pods(namespace)
    times["wake"] = time_wake(namespace, name)
    namespace.kubectl("delete", f"inferencemodel/{name}")
    _delete_pods(namespace)
    return times


def compare_wakes(namespace: Namespace, rounds: int) -> Iterator[str]:
    """One model has a node to itself. Three others share the two cards of the other node."""
    (uri, digest), sharing = upload_model(namespace), ["a", "b", "c"]

    def apply(name: str, product: str, timer: str) -> None:
        policy = {"minReplicas": 0, "maxReplicas": 1, timer: "5s"}
        card = _CARD | {"product": product}
        namespace.apply_model(
            name, uri, artifact={"digest": digest}, accelerator=card, autoscaling=policy
        )
        scale_served(namespace.wait_ready(name), name)

    def states() -> dict[str, str]:
        return {n: namespace.model(n)["status"]["autoscaling"]["state"] for n in ["free", *sharing]}

    def is_quiet() -> bool:
        has_settled = sorted(states().values()) == ["Asleep", "Asleep", "Dozing", "Dozing"]
        return has_settled and len(namespace.list("pods")) == 2

    apply("free", "SIM-1", "idleAfter")
    for name in sharing:
        apply(name, "SIM-2", "yieldAfter")
    free, taken = list[float](), list[float]()
    for number in range(rounds):
        progress(f"Wakes, round {number + 1} of {rounds}")
        namespace.wait_for("the models to be idle", is_quiet)
        free.append(time_wake(namespace, "free"))
        namespace.wait_for("the models to be idle", is_quiet)
        taken.append(time_wake(namespace, next(n for n in sharing if states()[n] == "Asleep")))

    ratio = statistics.median(taken) / statistics.median(free)
    yield "| Waking | Time to the answer, s | Ratio |"
    yield "|---|--:|--:|"
    yield f"| On a free card | {median_and_range(free, 1)} | 1.00 |"
    yield f"| On a card that an idle model gives up | {median_and_range(taken, 1)} | {ratio:.2f} |"


def time_wake(namespace: Namespace, name: str) -> float:
    url = _infer_url(namespace, name)
    started = time.monotonic()
    # One request, which is never sent again.
    requests.post(url, json=request_body(), timeout=_TIMEOUT_SECONDS).raise_for_status()
    return time.monotonic() - started


def time_command(namespace: Namespace, name: str, command: Callable[[], object]) -> float:
    started = time.monotonic()
    command()
    url = _infer_url(namespace, name)
    while time.monotonic() - started < _TIMEOUT_SECONDS:
        with contextlib.suppress(requests.ConnectionError):
            if requests.post(url, json=request_body(), timeout=(0.05, 30)).ok:
                return time.monotonic() - started
        time.sleep(0.05)
    raise HackError(f"{name} never answered\n{namespace.dump()}")


def _infer_url(namespace: Namespace, name: str) -> str:
    service = namespace.wait_for("the Service", lambda: namespace.get("service", name))
    return f"http://{service['spec']['clusterIP']}:8000/v2/models/{name}/infer"


def _delete_pods(namespace: Namespace) -> None:
    namespace.kubectl("delete", "pods", "--all", "--grace-period=1", "--wait=false")
    namespace.wait_for("the pods to go", lambda: not namespace.list("pods"))
