"""The logs of all of a model's containers: the fetch, any steps after it, and the server.

Those of a member are its lines in the containers of its pool.
"""

import contextlib
import itertools
import queue
import threading
import time
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, replace
from http import HTTPStatus

from npuserve.api.base import Json
from npuserve.api.pool import resource_name
from npuserve.cli.cluster.member_lines import mark_lines
from npuserve.cli.cluster.models import find_resource, get_model, pods_of, pool_pods_of
from npuserve.kube_client.connection import Connection, object_path
from npuserve.kube_client.protocol import ApiError
from npuserve.kube_objects import kinds
from npuserve_runtime.contract.failure import CommandError, Failure

_POLL_SECONDS = 1
_BUFFERED_LINES = 1000
# What the kubelet answers, with a status of 200, for a run whose log it has already removed.
_LOG_IS_GONE = "unable to retrieve container logs for "


@dataclass(frozen=True)
class LogOptions:
    container: str | None = None
    tail: int | None = None
    since_seconds: int | None = None
    previous: bool = False
    timestamps: bool = False


@dataclass(frozen=True)
class Container:
    namespace: str
    pod: str
    status: Json
    # In a pool's pod: the member whose lines are wanted, if not all are.
    member: str | None = None

    @property
    def name(self) -> str:
        return str(self.status["name"])

    @property
    def id(self) -> str | None:
        """Changes when it starts again. None until it has started."""
        return self.status.get("containerID")

    @property
    def is_running(self) -> bool:
        return "running" in self.status.get("state", {})

    @property
    def has_previous_log(self) -> bool:
        return "terminated" in self.status.get("lastState", {})

    @property
    def restarts(self) -> int:
        return int(self.status.get("restartCount", 0))


Line = tuple[Container, str]


def containers_of(pod: Json, member: str | None = None) -> list[Container]:
    """In the order in which they start."""
    status, metadata = pod.get("status", {}), pod["metadata"]
    statuses = [*status.get("initContainerStatuses", []), *status.get("containerStatuses", [])]
    return [Container(metadata["namespace"], metadata["name"], each, member) for each in statuses]


def log_lines(
    connection: Connection, container: Container, options: LogOptions, *, follow: bool = False
) -> Iterator[str]:
    if container.member is None:
        return _all_lines(connection, container, options, follow)
    return _member_lines(connection, container, container.member, options, follow)


def _member_lines(
    connection: Connection, container: Container, member: str, options: LogOptions, follow: bool
) -> Iterator[str]:
    """`tail` counts the member's lines, which the kubelet cannot tell from the others."""

    def read(tail: int | None, follow: bool) -> Iterator[tuple[bool, str]]:
        lines = _all_lines(connection, container, replace(options, tail=tail), follow)
        return mark_lines(lines, member, has_timestamps=options.timestamps)

    if not options.tail:
        yield from (line for is_members, line in read(options.tail, follow) if is_members)
        return
    last: deque[str] = deque(maxlen=options.tail)
    count = 0
    for is_members, line in read(None, False):
        if is_members:
            last.append(line)
            count += 1
    yield from last
    if follow:
        # From the start again, so that no line between the two readings is lost.
        own = (line for is_members, line in read(None, True) if is_members)
        yield from itertools.islice(own, count, None)


def _all_lines(
    connection: Connection, container: Container, options: LogOptions, follow: bool
) -> Iterator[str]:
    flags = {"follow": follow, "previous": options.previous, "timestamps": options.timestamps}
    query: dict[str, str | int | None] = {
        "container": container.name,
        "tailLines": options.tail,
        "sinceSeconds": options.since_seconds,
        **{flag: "true" for flag, is_set in flags.items() if is_set},
    }
    path = f"{object_path(kinds.POD, container.namespace, container.pod)}/log"
    try:
        yield from (
            line for line in connection.lines(path, query) if not line.startswith(_LOG_IS_GONE)
        )
    except ApiError as error:
        # The pod has gone or started again since it was listed.
        if error.status not in (HTTPStatus.NOT_FOUND, HTTPStatus.BAD_REQUEST):
            raise


def read_logs(connection: Connection, name: str, options: LogOptions) -> Iterator[Line | Failure]:
    """A node that does not answer gives a Failure in place of its lines, and hides no other's."""
    body = get_model(connection, name)
    name, containers = resource_name(body), _with_logs(connection, body, options)
    if not containers:
        which = f"{options.container} container" if options.container else "container"
        what = "has ended and started again" if options.previous else "has started"
        raise CommandError(
            f"no {which} of {name} {what}. See `npuserve status {name} -n {connection.namespace}`."
        )
    for container in containers:
        yield from _lines_or_failure(connection, container, options, follow=False)


def follow_logs(connection: Connection, name: str, options: LogOptions) -> Iterator[Line | Failure]:
    """Never ends, and picks up new pods and restarted containers as they come."""
    body = get_model(connection, name)
    lines: queue.Queue[Line | Failure] = queue.Queue(_BUFFERED_LINES)

    def copy(container: Container, options: LogOptions) -> None:
        for line in _lines_or_failure(connection, container, options, follow=True):
            lines.put(line)

    seen: set[str | None] = set()
    while True:
        containers = _with_logs(connection, body, options)
        for container in (each for each in containers if each.id not in seen):
            if container.is_running:
                threading.Thread(target=copy, args=(container, options), daemon=True).start()
            else:
                yield from _lines_or_failure(connection, container, options, follow=False)
        # A pool's containers are still followed when the model returns to them.
        seen |= {container.id for container in containers}
        # What starts from now on is shown from its first line.
        options = replace(options, tail=None)
        next_poll = time.monotonic() + _POLL_SECONDS
        with contextlib.suppress(queue.Empty):
            while (wait := next_poll - time.monotonic()) > 0:
                yield lines.get(timeout=wait)
        # It may move into a pool, or out of one.
        body = find_resource(connection, connection.namespace, resource_name(body)) or body


def _with_logs(connection: Connection, body: Json, options: LogOptions) -> list[Container]:
    name = resource_name(body)
    own = map(containers_of, pods_of(connection, connection.namespace, name))
    shared = (containers_of(pod, name) for pod in pool_pods_of(connection, body))
    return [
        container
        for container in itertools.chain(*own, *shared)
        if options.container in (None, container.name)
        and (container.has_previous_log if options.previous else container.id)
    ]


def _lines_or_failure(
    connection: Connection, container: Container, options: LogOptions, *, follow: bool
) -> Iterator[Line | Failure]:
    try:
        for line in log_lines(connection, container, options, follow=follow):
            yield container, line
    except Failure as failure:
        message = f"cannot read the log of {container.pod}/{container.name}: {failure.message}"
        yield Failure(failure.reason, message)
