"""Keeps HAProxy in step with the table, and reports what it serves."""

import itertools
import logging
from collections import deque
from collections.abc import Callable

from npuserve.feed import Feed
from npuserve.router import config
from npuserve.router.backend import Backend
from npuserve.router.haproxy import Haproxy, Map
from npuserve.router.messages import Report, Route, Table
from npuserve.router.metrics import ModelMetrics
from npuserve.router.served_route import ServedRoute

_log = logging.getLogger(__name__)

_MAX_NAME_LENGTH = 1024


class Proxy:
    def __init__(self, haproxy: Haproxy, namespace: str, on_change: Callable[[], None]) -> None:
        self._haproxy, self._namespace, self._on_change = haproxy, namespace, on_change
        self._ports = Map(haproxy, config.PORTS_MAP)
        self._names = Map(haproxy, config.NAMES_MAP)
        self._settings = Map(haproxy, config.ROUTES_MAP)
        self._backends = {
            each: [Backend(haproxy, each, lane) for lane in config.LANES]
            for each in config.BACKEND_SETS
        }
        self._free_sets = deque(config.BACKEND_SETS)
        # A number is never used again, so nothing of an earlier route can reach a later one.
        self._numbers = itertools.count(1)
        self.routes: dict[int, ServedRoute] = {}
        # Those of them that the shared port serves by a body's `model`.
        self.by_model: dict[str, ServedRoute] = {}
        self._gone: list[ServedRoute] = []
        # The last table of which every route has backends.
        self._table: Table | None = None
        self._report = Report()
        self.reports = Feed(lambda: self._report)
        self.has_table = False

    def drain_deadline(self, stopped_at: float) -> float:
        """The latest that any open request may ask for. Its time starts with its answer."""
        routes = (*self.routes.values(), *self._gone)
        ends = (
            max(stopped_at, each.answer_began_at) + each.route.drain_seconds
            for each in routes
            if each.has_requests and each.route.drain_seconds
        )
        return max(ends, default=stopped_at)

    def note_event(self, line: str) -> None:
        match line.split():
            case [number, state, server, cause] if number.isdecimal():
                if served := self.routes.get(int(number)):
                    served.note_event(state, server, cause)

    async def sync(self, table: Table) -> None:
        is_new = table is not self._table
        if is_new:
            await self._take(table)
        requests = await self._haproxy.stick_table(config.REQUESTS_TABLE)
        connections = await self._haproxy.stick_table(config.CONNECTIONS_TABLE)
        for number, served in self.routes.items():
            open_now = connections.get(number, {}).get("conn_cur", 0)
            await served.sync(self._settings, requests.get(number, {}), open_now)
            while served.new_suspects:
                server = served.new_suspects.pop()
                # HAProxy would keep each copy, and complains if there is none to delete.
                await self._haproxy.ask(f"del acl {config.SUSPECTS} {server}")
                await self._haproxy.do(f"add acl {config.SUSPECTS} {server}")
        if is_new:
            await self._open_ports()
        for served in list(self._gone):
            await self._drain(served, requests.get(served.number, {}))
        self.has_table = True
        routes = {served.route.port: served.report for served in self.routes.values()}
        if routes != self._report.routes:
            self._report = Report(routes=routes).model_copy(deep=True)
            self.reports.announce_change()

    async def _take(self, table: Table) -> None:
        new = {(route.port, route.uid): route for route in table.routes}
        for served in list(self.routes.values()):
            if route := new.pop((served.route.port, served.route.uid), None):
                served.update(route, table.pods)
            else:
                await self._remove(served)
        self._table = table if len(new) <= len(self._free_sets) else None
        for route in itertools.islice(new.values(), len(self._free_sets)):
            self._add(route).update(route, table.pods)

    def _add(self, route: Route) -> ServedRoute:
        _log.info("Serving on port %d", route.port, extra={"model": route.name})
        number, backend_set = next(self._numbers), self._free_sets.popleft()
        backends, metrics = self._backends[backend_set], ModelMetrics(self._namespace, route.name)
        served = ServedRoute(number, route, backend_set, backends, metrics, self._on_change)
        self.routes[number] = served
        return served

    async def _remove(self, served: ServedRoute) -> None:
        _log.info(
            "No longer serving on port %d", served.route.port, extra={"model": served.route.name}
        )
        del self.routes[served.number]
        await self._settings.remove(str(served.number))
        served.update(served.route, {})
        if all(other.route.name != served.route.name for other in self.routes.values()):
            served.metrics.remove()
        self._gone.append(served)

    async def _open_ports(self) -> None:
        routes = list(self.routes.values())
        await self._ports.replace({str(each.route.port): str(each.number) for each in routes})
        # Of two routes with one name, the one that had it first keeps it.
        named = {
            name: each
            for each in reversed(routes)
            if (name := each.route.served_name) and _is_plain(name)
        }
        self.by_model = {name: each for name, each in named.items() if each.route.speaks_openai}
        await self._names.replace(
            {name.encode().hex().upper(): str(each.number) for name, each in named.items()}
        )

    async def _drain(self, served: ServedRoute, requests: dict[str, int]) -> None:
        await served.sync(None, requests, 0)
        if not requests.get("conn_cur"):
            await self._haproxy.do(f"clear table {config.REQUESTS_TABLE} key {served.number}")
            self._gone.remove(served)
            self._free_sets.append(served.backend_set)


def _is_plain(name: str) -> bool:
    """A path that names no model is looked up whole, and must not be found."""
    return "/" not in name and len(name) <= _MAX_NAME_LENGTH
