"""Follows what each router's pod reports."""

import asyncio
from collections.abc import Callable
from functools import partial

from npuserve.controller.activation.routes import host_and_port
from npuserve.controller.cache import Entry
from npuserve.feed import keep_following
from npuserve.router.messages import ADMIN_PORT, REPORT_PATH, Report, RouteReport


class Reports:
    def __init__(self, on_change: Callable[[str, str], None]) -> None:
        """`on_change` gets the namespace and the uid of a model whose plan may change."""
        self._on_change = on_change
        # Both by the pod's uid.
        self._reports: dict[str, Report] = {}
        self._followers: dict[str, asyncio.Task[None]] = {}

    def of(self, pod_uid: str) -> Report | None:
        return self._reports.get(pod_uid)

    def watch(self, entry: Entry, *, exists: bool) -> None:
        """Takes in a change to a router's pod."""
        pod = entry.pod
        if not (exists and pod and pod.ip and not pod.has_ended):
            if follower := self._followers.pop(entry.uid, None):
                follower.cancel()
        elif entry.uid not in self._followers:
            url = f"http://{host_and_port(pod.ip, ADMIN_PORT)}{REPORT_PATH}"
            take = partial(self.take, entry.key[0], entry.uid)
            self._followers[entry.uid] = asyncio.create_task(keep_following(url, Report, take))

    def take(self, namespace: str, pod_uid: str, report: Report | None) -> None:
        before = self._reports.pop(pod_uid, None)
        if report:
            self._reports[pod_uid] = report
        earlier, latest = (
            {_gist(port, route) for port, route in each.routes.items()} if each else set()
            for each in (before, report)
        )
        for uid, *_ in earlier ^ latest:
            self._on_change(namespace, uid)


def _gist(port: int, route: RouteReport) -> tuple[str, int, bool, bool]:
    """Without the queue, which an autoscaled model's plan reads in its own time."""
    return route.uid, port, route.replicas > 0, route.connections > 0
