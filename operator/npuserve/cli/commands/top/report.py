"""Each model's cards and how well it uses them, from two readings of its pods."""

import time
from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import Literal

from npuserve.api.base import Json
from npuserve.api.status import ModelStatus
from npuserve.cli.cluster.models import list_models, status_of
from npuserve.cli.cluster.usage import Usage, idle_seconds, read_usage
from npuserve.cli.commands.status.summary import summarise
from npuserve.cli.output import OutputModel
from npuserve.kube_client.connection import Connection
from npuserve.kube_objects import kinds
from npuserve.kube_objects.kinds import Key, key_of
from npuserve.kube_objects.views import deployment_view, pod_view
from npuserve.render import names
from npuserve.render.revision import Workload

_SAMPLE_SECONDS = 2
# A model that has not offered its cards is called idle after this long.
_IDLE_SECONDS = 300


class ModelUsage(OutputModel):
    name: str
    namespace: str
    reason: str
    # By class. A pod that is starting or stopping holds its cards too.
    cards: dict[str, int]
    # Each is None if no pod tells of it. The first two are shares of 1, between two readings.
    busy: float | None
    padding: float | None
    queued: int | None
    idle_seconds: int | None


class Reclaimable(OutputModel):
    name: str
    namespace: str
    cards: int
    why: Literal["Failing", "Spare", "Idle"]
    # The operator takes them by itself when another model needs them.
    gives_way: bool


class TopReport(OutputModel):
    models: list[ModelUsage]
    reclaimable: list[Reclaimable]
    notes: list[str]


class Watcher:
    def __init__(self, connection: Connection, namespace: str | None) -> None:
        self._connection, self._namespace = connection, namespace
        self._earlier: dict[str, Usage] | None = None

    def read(self) -> TopReport:
        connection, namespace, notes = self._connection, self._namespace, list[str]()
        models = list_models(connection, namespace)
        ours = kinds.label_selector(kinds.DEPLOYMENT)
        deployments = connection.items(kinds.DEPLOYMENT, namespace, labelSelector=ours)
        pods = connection.items(kinds.POD, namespace, labelSelector=f"{ours},{names.ROLE}=server")
        if self._earlier is None:
            self._earlier = read_usage(connection, pods, notes)
        if self._earlier:
            latest = max(each.at for each in self._earlier.values())
            time.sleep(max(0, latest + _SAMPLE_SECONDS - time.monotonic()))
        before, self._earlier = self._earlier, read_usage(connection, pods, notes)
        return top_report(models, deployments, pods, before, self._earlier, notes)


def top_report(
    models: list[Json],
    deployments: list[Json],
    pods: list[Json],
    before: dict[str, Usage],
    after: dict[str, Usage],
    notes: list[str],
) -> TopReport:
    workloads = {key_of(each): deployment_view(each).workload for each in deployments}
    by_model: dict[Key, list[tuple[Json, Workload]]] = defaultdict(list)
    for pod in pods:
        view, namespace = pod_view(pod), pod["metadata"]["namespace"]
        if view.node and not view.has_ended and (found := workloads.get((namespace, view.parent))):
            model = pod["metadata"].get("annotations", {}).get(names.MODEL, "")
            by_model[namespace, model].append((pod, found))

    rows, reclaimable = [], list[Reclaimable]()
    for model in models:
        own = by_model[key_of(model)]
        rows.append(row := _usage(model, own, before, after))
        reclaimable += filter(None, [_reclaimable(row, status_of(model), own)])
    rows.sort(key=lambda row: (-sum(row.cards.values()), row.namespace, row.name))
    return TopReport(models=rows, reclaimable=reclaimable, notes=notes)


def _usage(
    model: Json, own: list[tuple[Json, Workload]], before: dict[str, Usage], after: dict[str, Usage]
) -> ModelUsage:
    cards: dict[str, int] = defaultdict(int)
    for _, workload in own:
        if workload.cards:
            cards[workload.accelerator.type] += workload.cards
    # A fallback on a CPU says nothing of the cards.
    measured = [pod["metadata"]["uid"] for pod, workload in own if workload.cards or not cards]
    pairs = [(before[uid], after[uid]) for uid in measured if uid in before and uid in after]

    def growth(figure: Callable[[Usage], float | None]) -> float | None:
        ends = ((figure(first), figure(last)) for first, last in pairs)
        # A counter falls only when its server has restarted.
        return _sum(max(0, b - a) for a, b in ends if a is not None and b is not None)

    busy, padded = growth(lambda u: u.busy_seconds), growth(lambda u: u.padded_rows)
    capacity = sum((last.at - first.at) * (last.instances or 0) for first, last in pairs)
    rows = (growth(lambda u: u.rows) or 0) + (padded or 0)
    readings = (after.get(pod["metadata"]["uid"]) for pod, _ in own)
    queued = _sum(each.queued for each in readings if each and each.queued is not None)
    idle = idle_seconds(status_of(model), [pod for pod, _ in own], after)
    return ModelUsage(
        name=model["metadata"]["name"],
        namespace=model["metadata"]["namespace"],
        reason=summarise(model).reason,
        cards=cards,
        busy=min(1, busy / capacity) if busy is not None and capacity > 0 else None,
        padding=padded / rows if padded is not None and rows else None,
        queued=None if queued is None else int(queued),
        idle_seconds=None if idle is None else int(idle),
    )


def _sum(values: Iterable[float]) -> float | None:
    listed = list(values)
    return sum(listed) if listed else None


def _reclaimable(
    row: ModelUsage, status: ModelStatus, own: list[tuple[Json, Workload]]
) -> Reclaimable | None:
    staying = {
        pod["metadata"]["name"]: workload.cards
        for pod, workload in own
        if workload.cards and "deletionTimestamp" not in pod["metadata"]
    }
    offers, why = status.cards, "Idle"
    if failing := [staying[pod] for pod in offers.failing_pods if pod in staying]:
        cards, why = sum(failing), "Failing"
    elif offers.idle_since or (row.idle_seconds or 0) >= _IDLE_SECONDS:
        cards = sum(staying.values())
    else:
        each = {workload.name: workload.cards for _, workload in own}
        cards = sum(each.get(name, 0) * count for name, count in offers.spare_replicas.items())
        why = "Spare"
    gives_way = why != "Idle" or offers.idle_since is not None
    fields = {"name": row.name, "namespace": row.namespace, "why": why, "gives_way": gives_way}
    return Reclaimable.model_validate(fields | {"cards": cards}) if cards else None
