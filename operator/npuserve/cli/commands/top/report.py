"""Each model's cards and how well it uses them, from two readings of its pods."""

import time
from collections import defaultdict
from collections.abc import Callable, Iterable
from statistics import fmean
from typing import Literal, NamedTuple

from npuserve.api.base import Json
from npuserve.api.pool import pool_key, pool_named
from npuserve.api.status import ModelStatus
from npuserve.cli.cluster.models import list_resources, status_of
from npuserve.cli.cluster.usage import Usage, idle_seconds, owner_of, read_usage, usage_key
from npuserve.cli.commands.status.summary import summarise
from npuserve.cli.output import OutputModel
from npuserve.kube_client.connection import Connection
from npuserve.kube_objects import kinds
from npuserve.kube_objects.kinds import Key, key_of
from npuserve.kube_objects.views import deployment_view, hosting_pool, pod_view
from npuserve.render import names
from npuserve.render.revision import Workload

_SAMPLE_SECONDS = 2
# A model that has not offered its cards is called idle after this long.
_IDLE_SECONDS = 300


class ModelUsage(OutputModel):
    name: str
    namespace: str
    reason: str
    # Of a member. Its busy share is then a part of that pool's.
    pool: str | None
    # By class. A pod that is starting or stopping holds its cards too. A member holds none.
    cards: dict[str, int]
    # Each is None if no pod tells of it. The first two are shares of 1, between two readings.
    busy: float | None
    padding: float | None
    queued: int | None
    idle_seconds: int | None
    # For a pool, the members that its fullest replica has loaded. For a member, the replicas.
    loaded: int | None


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
        models = list_resources(connection, namespace)
        ours = kinds.label_selector(kinds.DEPLOYMENT)
        deployments = connection.items(kinds.DEPLOYMENT, namespace, labelSelector=ours)
        pods = connection.items(kinds.POD, namespace, labelSelector=f"{ours},{names.ROLE}=server")
        if self._earlier is None:
            self._earlier = read_usage(connection, pods, notes, models)
        if self._earlier:
            latest = max(each.at for each in self._earlier.values())
            time.sleep(max(0, latest + _SAMPLE_SECONDS - time.monotonic()))
        before, self._earlier = self._earlier, read_usage(connection, pods, notes, models)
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
            by_model[owner_of(pod)].append((pod, found))

    hosts = {key_of(each): host[0] for each in models if (host := hosting_pool(each))}
    members: dict[Key, list[str | None]] = defaultdict(list)
    for (namespace, name), pool in hosts.items():
        members[namespace, pool].append(name)

    rows, reclaimable = [], list[Reclaimable]()
    for model in models:
        namespace, name = key = key_of(model)
        own = by_model[key]
        if key in hosts:
            source = _Source(by_model[namespace, hosts[key]], [name], name)
        else:
            source = _Source(own, members[key] if pool_named(name) else [None])
        rows.append(row := _usage(model, own, source, before, after))
        reclaimable += filter(None, [_reclaimable(row, status_of(model), own)])
    return TopReport(models=_in_order(rows), reclaimable=reclaimable, notes=notes)


def _in_order(rows: list[ModelUsage]) -> list[ModelUsage]:
    """Those with most cards first, and each pool before its members."""
    held = {(row.namespace, row.name): sum(row.cards.values()) for row in rows}

    def place(row: ModelUsage) -> tuple[int, Key, bool, str]:
        head = row.namespace, pool_key(row.pool) if row.pool else row.name
        return -held.get(head, 0), head, row.pool is not None, row.name

    return sorted(rows, key=place)


class _Source(NamedTuple):
    """Where a row's figures are read."""

    pods: list[tuple[Json, Workload]]
    # Whose counters add up to the row's, with None for the pod's own. A pool's are its members',
    # since the sum on its own page falls whenever one of them is updated or leaves.
    counted: list[str | None]
    # Set in the row of a member, whose pods are its pool's.
    member: str | None = None


def _usage(
    model: Json,
    own: list[tuple[Json, Workload]],
    source: _Source,
    before: dict[str, Usage],
    after: dict[str, Usage],
) -> ModelUsage:
    summary = summarise(model)
    cards: dict[str, int] = defaultdict(int)
    for _, workload in own:
        if workload.cards:
            cards[workload.accelerator.type] += workload.cards
    # A fallback on a CPU says nothing of the cards.
    measured = [each for each in source.pods if each[1].cards] or source.pods

    def pairs(pod: Json) -> list[tuple[Usage, Usage]]:
        keys = (usage_key(pod, each) for each in source.counted)
        return [(before[key], after[key]) for key in keys if key in before and key in after]

    def growth(figure: Callable[[Usage], float | None]) -> float | None:
        ends = ((figure(a), figure(b)) for pod, _ in measured for a, b in pairs(pod))
        # A counter falls only when its server has restarted.
        return _sum(max(0, b - a) for a, b in ends if a is not None and b is not None)

    def offered_seconds(pod: Json, workload: Workload) -> float:
        if not (found := pairs(pod)):
            return 0
        # Members take turns on the pool's cards, however many instances they have.
        places = max(1, workload.cards) if workload.is_of_pool else found[0][1].instances or 0
        return places * fmean(last.at - first.at for first, last in found)

    busy, padded = growth(lambda u: u.busy_seconds), growth(lambda u: u.padded_rows)
    capacity = sum(offered_seconds(*each) for each in measured)
    rows = (growth(lambda u: u.rows) or 0) + (padded or 0)
    pods = [pod for pod, _ in source.pods]
    readings = (after.get(usage_key(pod, source.member)) for pod in pods)
    queued = _sum(each.queued for each in readings if each and each.queued is not None)
    idle = idle_seconds(status_of(model), pods, after, source.member)
    is_shared = summary.is_pool or source.member is not None
    return ModelUsage(
        name=summary.name,
        namespace=summary.namespace,
        reason=summary.reason,
        pool=summary.pool,
        cards=cards,
        busy=min(1, busy / capacity) if busy is not None and capacity > 0 else None,
        padding=padded / rows if padded is not None and rows else None,
        queued=None if queued is None else int(queued),
        idle_seconds=None if idle is None else int(idle),
        loaded=_loaded(pods, after, source.member) if is_shared else None,
    )


def _loaded(pods: list[Json], usage: dict[str, Usage], member: str | None) -> int | None:
    each = [usage[key].loaded for key in map(usage_key, pods) if key in usage]
    if not each:
        return None
    return sum(member in loaded for loaded in each) if member else max(map(len, each))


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
