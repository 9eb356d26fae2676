"""The servers of one of HAProxy's backends.

A server is never deleted, because HAProxy 2.6 frees it even if a request still refers to it.
Once its requests have ended, it is given to the next pod.
"""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from npuserve.router.config import MAX_REQUESTS, SERVICE, Lane
from npuserve.router.haproxy import Haproxy


class Endpoint(NamedTuple):
    address: str
    port: int


@dataclass
class _Server:
    number: int
    # 0 is no limit.
    max_concurrency: int = 0
    is_enabled: bool = False


class Backend:
    def __init__(self, haproxy: Haproxy, backend_set: int, lane: Lane) -> None:
        self._haproxy, self.lane, self._name = haproxy, lane, lane.backend(backend_set)
        self._free = [_Server(number + 1) for number in range(lane.declared_servers)]
        self._servers: dict[Endpoint, _Server] = {}
        self._service_ip = ""
        self._retries = 0
        # Enabled servers that accept connections.
        self.usable = 0
        self.queued = 0

    @property
    def enabled(self) -> int:
        return sum(server.is_enabled for server in self._servers.values())

    @property
    def has_servers(self) -> bool:
        return bool(self._servers)

    def limits(self) -> dict[str, str]:
        """NAME=LIMIT of each enabled server, by its address."""
        servers = ((at, server) for at, server in self._servers.items() if server.is_enabled)
        return {at.address: f"{self._name_of(s)}={s.max_concurrency}" for at, s in servers}

    def address_of(self, server_name: str) -> str | None:
        servers = self._servers.items()
        return next((at.address for at, s in servers if self._name_of(s) == server_name), None)

    async def set_service(self, address: str) -> None:
        if address == self._service_ip:
            return
        server, self._service_ip = f"{self._name}/{SERVICE}", address
        if address:
            await self._haproxy.do(f"set server {server} addr {address}")
        await self._haproxy.do(f"set server {server} state {'ready' if address else 'maint'}")

    async def enable(self, limits: Mapping[Endpoint, int]) -> None:
        for endpoint, limit in limits.items():
            server = self._servers.get(endpoint) or await self._assign(endpoint)
            if self.lane.is_queued and server.max_concurrency != limit:
                await self._haproxy.do(f"set maxconn server {self._path(server)} {limit}")
                server.max_concurrency = limit
            await self._switch(server, True)

    async def disable_all_but(self, endpoints: Collection[Endpoint]) -> None:
        """The others finish the requests that they have."""
        for endpoint, server in self._servers.items():
            if endpoint not in endpoints:
                await self._switch(server, False)

    async def refresh(self) -> int:
        """Reads its state from HAProxy, and returns the number of new retries."""
        stats = await self._haproxy.backend_stats(self._name)
        self.usable, self.queued = int(stats["act"]), int(stats["qcur"])
        if self.queued and not self.usable:
            # The backup looks at the queue only when it ends a request, or when this is set.
            await self._haproxy.do(f"set maxconn server {self._name}/{SERVICE} {MAX_REQUESTS}")
        before, self._retries = self._retries, int(stats["wretr"]) + int(stats["wredis"])
        return self._retries - before

    async def answers_of(self, address: str) -> int:
        names = [self._name_of(s) for at, s in self._servers.items() if at.address == address]
        stats = await self._haproxy.server_stats(self._name) if names else {}
        return sum(int(stats[name][f"hrsp_{kind}xx"]) for name in names for kind in (2, 3, 4, 5))

    async def _assign(self, endpoint: Endpoint) -> _Server:
        await self._free_drained()
        if self._free:
            # The lowest are the declared ones, which keep their connections.
            server = min(self._free, key=lambda each: each.number)
            self._free.remove(server)
            where = f"addr {endpoint.address} port {endpoint.port}"
            await self._haproxy.do(f"set server {self._path(server)} {where}")
        else:
            server = _Server(len(self._servers) + 1)
            where = f"{endpoint.address}:{endpoint.port} {self.lane.server_options}"
            await self._haproxy.do(f"add server {self._path(server)} {where}")
            await self._haproxy.do(f"enable health {self._path(server)}")
        self._servers[endpoint] = server
        return server

    async def _free_drained(self) -> None:
        disabled = {at: server for at, server in self._servers.items() if not server.is_enabled}
        stats = await self._haproxy.server_stats(self._name) if disabled else {}
        for endpoint, server in disabled.items():
            if stats[self._name_of(server)]["scur"] == "0":
                self._free.append(self._servers.pop(endpoint))

    async def _switch(self, server: _Server, is_enabled: bool) -> None:
        if server.is_enabled != is_enabled:
            state = "ready" if is_enabled else "maint"
            await self._haproxy.do(f"set server {self._path(server)} state {state}")
            server.is_enabled = is_enabled
            self.usable = self.usable + 1 if is_enabled else min(self.usable, self.enabled)

    def _name_of(self, server: _Server) -> str:
        return f"{self._name}.{server.number}"

    def _path(self, server: _Server) -> str:
        return f"{self._name}/{self._name_of(server)}"
