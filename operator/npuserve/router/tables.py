"""The table that counts, from the mounted file and the operator's feed."""

import asyncio
import ipaddress
import logging
import time
from collections.abc import Callable
from pathlib import Path

from npuserve.feed import FEED_ERRORS, follow
from npuserve.router.addresses import Addresses, look_up
from npuserve.router.messages import MODEL_PORTS, Route, Table

_log = logging.getLogger(__name__)

_READ_EVERY_SECONDS = 0.5
_LOOK_UP_EVERY_SECONDS = 1.5
_LOOK_UP_SECONDS = 5
_RECONNECT_SECONDS = 0.5
_LARGEST_NUMBER = 2**31 - 1


class Tables:
    def __init__(self, on_change: Callable[[], None]) -> None:
        self._on_change = on_change
        self._from_file: Table | None = None
        self._from_feed: Table | None = None
        self._addresses = Addresses()
        self._is_connected = False
        self._has_pods = False
        self._needs_lookup = asyncio.Event()
        # With its pods. None until they have been looked up.
        self.current: Table | None = None

    async def follow_file(self, path: Path) -> None:
        content, problem = None, None
        while True:
            try:
                if content != (content := path.read_bytes()):
                    self._from_file, problem = _checked(Table.model_validate_json(content)), None
                    self._needs_lookup.set()
                    self._publish()
            except (OSError, ValueError) as error:
                if problem != (problem := str(error)):
                    _log.warning("Ignoring the table in %s: %s", path, problem)
            await asyncio.sleep(_READ_EVERY_SECONDS)

    async def follow_feed(self, url: str) -> None:
        problem = None
        while True:
            try:
                async for table in follow(url, Table):
                    self._from_feed, problem = _checked(table), None
                    if not self._is_connected:
                        _log.info("Following the table at %s", url)
                    self._is_connected = self._has_pods = True
                    self._addresses.take_feed(table.pods, time.monotonic())
                    self._publish()
            except (*FEED_ERRORS, OSError) as error:
                # A standby operator and a missing one take turns, so only the kind of fault counts.
                if problem != (problem := isinstance(error, ValueError)):
                    _log.warning("Finding pods by DNS, for the operator's table fails: %r", error)
            self._is_connected = False
            await asyncio.sleep(_RECONNECT_SECONDS)

    async def follow_dns(self) -> None:
        lookups: dict[str, asyncio.Task[set[str] | None]] = {}
        while True:
            self._needs_lookup.clear()
            if not self._is_connected and (table := self._latest()):
                # One that hangs is not started again, so threads do not pile up.
                running = {host: task for host, task in lookups.items() if not task.done()}
                lookups = {
                    host: running.get(host) or asyncio.create_task(look_up(host))
                    for host in _hosts(table)
                }
                if lookups:
                    await asyncio.wait(lookups.values(), timeout=_LOOK_UP_SECONDS)
                if not self._is_connected:
                    answers = {h: t.result() if t.done() else None for h, t in lookups.items()}
                    self._addresses.take_dns(answers, time.monotonic())
                    self._has_pods = True
                    self._publish()
            waiting = asyncio.create_task(self._needs_lookup.wait())
            await asyncio.wait([waiting], timeout=_LOOK_UP_EVERY_SECONDS)
            waiting.cancel()

    def _latest(self) -> Table | None:
        tables = [table for table in (self._from_feed, self._from_file) if table]
        return max(tables, key=lambda table: table.changed_at.timestamp(), default=None)

    def _publish(self) -> None:
        if self._has_pods and (table := self._latest()):
            table = table.model_copy(update={"pods": self._addresses.of(_hosts(table))})
            if table != self.current:
                self.current = table
                self._on_change()


def _hosts(table: Table) -> set[str]:
    return {group.host for route in table.routes for group in route.groups}


def _checked(table: Table) -> Table:
    """Its addresses and numbers go into HAProxy's commands."""
    if len({route.port for route in table.routes}) < len(table.routes):
        raise ValueError("two routes have the same port")
    for route in table.routes:
        try:
            _check_route(route)
        except ValueError as error:
            raise ValueError(f"route {route.name!r}: {error}") from None
    for addresses in table.pods.values():
        for address in addresses:
            _check_address(address)
    return table


def _check_route(route: Route) -> None:
    if route.port not in MODEL_PORTS:
        raise ValueError(f"{route.port} is not a model's port")
    if route.service_ip:
        _check_address(route.service_ip)
    _check_range("canary_percent", route.canary_percent, 0, 100)
    _check_range("max_queue_size", route.max_queue_size, 0, _LARGEST_NUMBER)
    for group in route.groups:
        _check_range("max_concurrency", group.max_concurrency, 1, _LARGEST_NUMBER)
        for port in (group.http_port, group.grpc_port, group.probe_port):
            if port is not None:
                _check_range("a port", port, 1, 65535)


def _check_range(name: str, value: int, least: int, most: int) -> None:
    if not least <= value <= most:
        raise ValueError(f"{name} is {value}, but must be from {least} to {most}")


def _check_address(address: str) -> None:
    # To HAProxy, no address means the one that the caller connected to. A zone may be any text.
    if ipaddress.ip_address(address).is_unspecified or "%" in address:
        raise ValueError(f"{address!r} is not the address of a pod or a Service")
