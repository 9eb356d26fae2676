"""Explains one model: its status, its pods, who holds the cards it needs, and the next step."""

from datetime import datetime
from http import HTTPStatus

from npuserve.accelerators import with_shipped
from npuserve.api.base import Json
from npuserve.api.cards import Obstacle
from npuserve.api.pool import resource_name
from npuserve.cli.cluster.inventory import (
    NO_NODES,
    explain_capacity,
    read_classes,
    read_inventory,
    usable_capacities,
)
from npuserve.cli.cluster.logs import Container, LogOptions, containers_of, log_lines
from npuserve.cli.cluster.models import (
    get_model,
    members_among,
    pods_of,
    pool_pods_of,
    read_history,
    status_of,
    visible_resources,
)
from npuserve.cli.cluster.usage import read_usage
from npuserve.cli.commands.status.holders import CardHolder, holders_of
from npuserve.cli.commands.status.next_steps import next_step
from npuserve.cli.commands.status.summary import Summary, summarise
from npuserve.cli.output import OutputModel
from npuserve.kube_client.connection import Connection
from npuserve.kube_client.protocol import ApiError
from npuserve.kube_objects import kinds
from npuserve.kube_objects.faults import pod_fault
from npuserve.kube_objects.views import pod_view
from npuserve.render import names
from npuserve_runtime.contract.failure import Reason

_LOG_LINES = 15


class PodReport(OutputModel):
    name: str
    revision: str | None
    node: str | None
    state: str
    restarts: int
    created_at: datetime


class LogTail(OutputModel):
    pod: str
    container: str
    lines: list[str]


class MemberReport(OutputModel):
    name: str
    state: str
    reason: str
    degraded: bool
    revision: str | None


class StatusReport(Summary):
    # A member's are those of its pool.
    pods: list[PodReport]
    # Of a pool.
    members: list[MemberReport] = []
    # For each kind of pod that finds no node.
    cards: list[str]
    holders: list[CardHolder] = []
    log: LogTail | None
    next_step: str | None
    # What the caller's rights hide.
    notes: list[str]
    # A watch does not take the failure for final yet.
    awaits_look: bool = False


def read_status(connection: Connection, name: str) -> StatusReport:
    body = get_model(connection, name)
    return explain(connection, body, visible_pods(connection, body))


def visible_pods(connection: Connection, body: Json) -> list[Json] | None:
    """None if the caller may not list them."""
    try:
        own = pods_of(connection, connection.namespace, resource_name(body))
        return [*own, *pool_pods_of(connection, body)]
    except ApiError as error:
        if error.status != HTTPStatus.FORBIDDEN:
            raise
        return None


def explain(
    connection: Connection, body: Json, pods: list[Json] | None, *, reads_holders: bool = True
) -> StatusReport:
    """A watch does not read the holders' pods, since each reading takes a port-forward."""
    summary = summarise(body)
    notes: list[str] = []
    if pods is None:
        notes.append("you may not list pods, so they and their logs are left out.")
    # A Job's pod stays after it has succeeded, to hold its result.
    pods = [pod for pod in pods or [] if pod.get("status", {}).get("phase") != "Succeeded"]
    cards, holders = _cards(connection, body, pods, notes, reads_holders)
    suspects = _suspect_containers(body, summary, pods) if summary.state != "Ready" else []
    log = _log_tail(connection, suspects, notes)
    return StatusReport(
        **dict(summary),
        pods=list(map(_pod_report, pods)),
        members=_members(connection, summary, notes) if summary.is_pool else [],
        cards=cards,
        holders=holders,
        log=log,
        next_step=next_step(summary, has_log=log is not None),
        notes=notes,
    )


def _members(connection: Connection, pool: Summary, notes: list[str]) -> list[MemberReport]:
    models = connection.items_if_allowed(kinds.MODEL, pool.namespace)
    if models is None:
        notes.append("you may not list models, so the members are left out.")
    members = members_among(models or [], pool.namespace, pool.name)
    return [MemberReport.model_validate(summarise(each)) for each in members]


def _pod_report(pod: Json) -> PodReport:
    view = pod_view(pod)
    containers = containers_of(pod)
    running = [each.name for each in containers if each.is_running]
    if view.deletion_timestamp:
        state = "Stopping"
    elif view.ready_since and names.REVISION in pod["metadata"]["labels"]:
        state = "Ready"
    elif view.fault:
        state = view.fault.reason
    elif view.has_ended:
        state = pod["status"].get("reason", "Failed")
    elif view.node is None:
        state = Reason.SCHEDULING_GATED if view.gates else "WaitingForNode"
    else:
        # A pool's fetcher runs on beside its server.
        state = "Fetching" if running == [names.FETCH_CONTAINER] else "Starting"
    return PodReport(
        name=view.name,
        revision=pod["metadata"]["labels"].get(names.REVISION),
        node=view.node,
        state=state,
        restarts=sum(each.restarts for each in containers),
        created_at=view.created_at,
    )


def _cards(
    connection: Connection, body: Json, pods: list[Json], notes: list[str], reads_holders: bool
) -> tuple[list[str], list[CardHolder]]:
    # A claim that is held back for another model's turn has no pod.
    claims = [each for each in status_of(body).cards.claims if each.obstacle == Obstacle.CARDS]
    waiting = {each.deployment: each.placement for each in claims}
    waiting |= {view.parent: view.placement for view in map(pod_view, pods) if view.unschedulable}
    history = read_history(connection, body) if waiting else None
    workloads = [w for w in map(history.workload_named, waiting) if w and w.pool] if history else []
    if not workloads:
        return [], []
    inventory = read_inventory(connection, with_shipped(read_classes(connection) or {}))
    if inventory is None:
        notes.append(NO_NODES)
        return [], []
    notes += inventory.notes
    sentences = dict.fromkeys(explain_capacity(w, inventory, waiting[w.name]) for w in workloads)
    namespace = None if inventory.sees_every_pod else connection.namespace
    holders = holders_of(
        (each for w in workloads for each in usable_capacities(w, inventory, waiting[w.name])),
        inventory,
        visible_resources(connection, namespace) or [],
        # Idle times are a bonus here, so a missing right is not worth a note.
        lambda held: read_usage(connection, held if reads_holders else [], []),
    )
    return list(sentences), holders


def _suspect_containers(body: Json, model: Summary, pods: list[Json]) -> list[Container]:
    crashed = list(filter(None, map(_crashed_container, reversed(pods))))
    hosted = status_of(body).pool
    has_fault = hosted is not None and any(each.fault for each in hosted.revisions)
    if not (model.is_member and (has_fault or model.rolled_back)):
        return crashed
    # A member fails in a server that runs on.
    running = (each for pod in pods for each in containers_of(pod, model.name) if each.is_running)
    return [*crashed, *(each for each in running if each.name == names.SERVER_CONTAINER)]


def _log_tail(
    connection: Connection, containers: list[Container], notes: list[str]
) -> LogTail | None:
    for container in containers:
        has_restarted = container.is_running and container.member is None
        options = LogOptions(tail=_LOG_LINES, previous=has_restarted)
        try:
            lines = list(log_lines(connection, container, options))
        except ApiError as error:
            if error.status == HTTPStatus.FORBIDDEN:
                notes.append("you may not read pods' logs.")
                return None
            continue
        if lines:
            return LogTail(pod=container.pod, container=container.name, lines=lines)
    return None


def _crashed_container(pod: Json) -> Container | None:
    view = pod_view(pod)
    if view.ready_since or view.deletion_timestamp:
        return None
    crashed = [
        each
        for each in containers_of(pod)
        if each.id and pod_fault({"containerStatuses": [each.status]})
    ]
    # A server that crashes also fails its checks.
    return min(crashed, key=lambda each: each.name == names.CHECKS_CONTAINER, default=None)
