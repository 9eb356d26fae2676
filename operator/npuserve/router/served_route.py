"""One route in HAProxy: which of its pods are in rotation, and what it has seen."""

import logging
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from npuserve.router.affinity import CanaryShare, ranking
from npuserve.router.backend import Backend, Endpoint
from npuserve.router.config import Lane, Settings
from npuserve.router.haproxy import Map
from npuserve.router.messages import Route, RouteReport
from npuserve.router.metrics import ModelMetrics
from npuserve.router.pod import Pod

_log = logging.getLogger(__name__)

# By HAProxy's termination state.
_REFUSALS = {"sQ": "timeout", "SQ": "unreachable", "SC": "unreachable", "sC": "unreachable"}
_BROKEN_OFF = ("SH", "PH")
_ABANDONED = "CH"


class ServedRoute:
    def __init__(
        self,
        number: int,
        route: Route,
        backend_set: int,
        backends: Sequence[Backend],
        metrics: ModelMetrics,
        on_change: Callable[[], None],
    ) -> None:
        self.number, self.route, self.backend_set = number, route, backend_set
        self.metrics, self._backends, self._on_change = metrics, backends, on_change
        self._pods: dict[str, Pod] = {}
        self._problems: dict[str, str] = {}
        # Servers that left a request without an answer, which HAProxy's rules cannot see.
        self.new_suspects: set[str] = set()
        # What the backends were last given.
        self._applied: object = None
        self._requests = 0
        self._is_settled = self._is_updated = False
        self._canary_share, self._http_canary_percent = CanaryShare(), 0
        self.has_requests = False
        # When an answer may last have begun: a request came, or waited for a replica.
        self.answer_began_at = 0.0
        self.report = RouteReport(uid=route.uid)

    def update(self, route: Route, addresses: Mapping[str, Sequence[str]]) -> None:
        self.route, self._is_updated = route, True
        groups = {each: group for group in route.groups for each in addresses.get(group.host, ())}
        for address in self._pods.keys() - groups.keys():
            self._pods.pop(address).close()
        for address, group in groups.items():
            if address not in self._pods:
                self._pods[address] = Pod(address, group, self._on_change)
            self._pods[address].group = group

    def preference(self, key: bytes) -> dict[str, str]:
        """For a conversation. HAProxy takes the canary if `draw` is below its percentage."""
        lane = Lane(self._canary_share.takes(key, self._http_canary_percent), False, True)
        servers = next(backend for backend in self._backends if backend.lane == lane).limits()
        return {"draw": "0" if lane.is_canary else "99", "ranking": ranking(key, servers)}

    def note_event(self, state: str, server: str, cause: str) -> None:
        """Takes a line of HAProxy's log."""
        if refusals := self.metrics.refusals.get(_REFUSALS.get(state, cause)):
            refusals.inc()
            return
        addresses = (backend.address_of(server) for backend in self._backends)
        if pod := self._pods.get(next(filter(None, addresses), "")):
            if cause == "worked":
                pod.note_success()
            elif cause == "failed" or state in _BROKEN_OFF:
                pod.note_server_error()
            # A language model's callers often leave: its answer may rightly take minutes.
            elif state == _ABANDONED and not self.route.drain_seconds:
                pod.note_abandoned()
            if state in (*_BROKEN_OFF, _ABANDONED):
                self.new_suspects.add(server)

    async def sync(
        self, settings: Map | None, requests: Mapping[str, int], connections: int
    ) -> None:
        """`requests` is its row of HAProxy's table. A route that has gone has no `settings`."""
        before, self._requests = self._requests, requests.get("conn_cnt", 0)
        # HAProxy's count starts again when it overflows, or has long been still.
        new_requests = self._requests - before if self._requests >= before else self._requests
        self.report.connections, self.has_requests = connections, bool(requests.get("conn_cur"))
        if new_requests or self.report.queued or not self.report.replicas:
            self.answer_began_at = time.monotonic()
        is_still = self._is_settled and not (new_requests or self._is_updated or self._problems)
        if is_still and not any(pod.is_suspect for pod in self._pods.values()):
            return
        self._is_updated = False
        self.metrics.requests.inc(new_requests)
        for pod in list(self._pods.values()):
            if new_requests or requests.get("conn_cur"):
                pod.called_at = time.monotonic()
            if pod.is_silent:
                answers = [await each.answers_of(pod.address) for each in self._backends]
                pod.note_answers(sum(answers))
        pods = self._pods_in_rotation()
        wanted = (self.route, [(pod.address, pod.group) for pod in pods])
        if self._is_settled and wanted == self._applied and not new_requests:
            return
        if wanted != self._applied:
            self._applied = wanted if await self._apply(pods, settings) else None
        await self._refresh()
        await self._publish(settings)
        is_whole = all(backend.usable == backend.enabled for backend in self._backends)
        self._is_settled = is_whole and bool(self._applied) and not requests.get("conn_cur")

    def _pods_in_rotation(self) -> list[Pod]:
        problems = {at: why for at, pod in self._pods.items() if (why := pod.probe_problem)}
        ready = [pod for at, pod in self._pods.items() if at not in problems]
        # If all fail, the fault may be the callers'. And a canary must get requests to be judged.
        sound_sides = {pod.group.is_canary for pod in ready if not pod.is_penalized}
        for pod in ready:
            if pod.is_penalized and pod.group.is_canary in sound_sides:
                problems[pod.address] = "it fails every request"
        for address in problems.keys() - self._problems.keys():
            self._say(logging.WARNING, f"{address} is out of rotation: {problems[address]}")
        for address in (self._problems.keys() - problems.keys()) & self._pods.keys():
            self._say(logging.INFO, f"{address} is back in rotation")
        self._problems = problems
        return [pod for pod in ready if pod.address not in problems]

    async def _apply(self, pods: list[Pod], settings: Map | None) -> bool:
        """In this order, requests always have somewhere to go. False if some of it must wait."""
        limits = [(backend, _limits(pods, backend.lane)) for backend in self._backends]
        for backend, wanted in limits:
            await backend.set_service(self.route.service_ip)
            await backend.enable(wanted)
        await self._publish(settings, {backend.lane for backend, wanted in limits if not wanted})
        await self._refresh_backends()
        for backend, wanted in limits:
            # A pod that has changed sides first works off the queue of the side that it was on.
            other_side = replace(backend.lane, is_canary=not backend.lane.is_canary)
            staying = _limits(pods, other_side) if backend.queued else {}
            await backend.disable_all_but(wanted | staying)
        return all(backend.enabled == len(wanted) for backend, wanted in limits)

    async def _refresh_backends(self) -> None:
        for backend in self._backends:
            if backend.has_servers or not backend.lane.is_canary:
                self.metrics.retries.inc(await backend.refresh())

    async def _refresh(self) -> None:
        await self._refresh_backends()
        replicas = self._usable(False, False) + self._usable(True, False)
        if replicas != self.report.replicas:
            self._say(logging.INFO, f"Replicas in rotation: {replicas}")
        self.report.replicas = replicas
        self.report.queued = sum(backend.queued for backend in self._backends)
        self.metrics.replicas.set(replicas)
        self.metrics.queued.set(self.report.queued)

    async def _publish(self, settings: Map | None, emptied: set[Lane] | None = None) -> None:
        def canary_percent(is_grpc: bool) -> int:
            main, canary = (
                Lane(side, is_grpc, True) not in (emptied or ()) and self._usable(side, is_grpc)
                for side in (False, True)
            )
            return (self.route.canary_percent if main else 100) if canary else 0

        route, self._http_canary_percent = self.route, canary_percent(False)
        value = Settings(
            backend_set=self.backend_set,
            max_queue_size=route.max_queue_size,
            http_canary_percent=self._http_canary_percent,
            grpc_canary_percent=canary_percent(True),
            is_leaving=route.is_leaving,
            speaks_openai=route.speaks_openai,
            keeps_conversations=route.keeps_conversations,
            service_ip=route.service_ip,
        )
        if settings:
            await settings.set(str(self.number), str(value))

    def _usable(self, is_canary: bool, is_grpc: bool) -> int:
        lanes = (Lane(is_canary, is_grpc, True), Lane(is_canary, is_grpc, False))
        return min(backend.usable for backend in self._backends if backend.lane in lanes)

    def _say(self, level: int, message: str) -> None:
        _log.log(level, "%s", message, extra={"model": self.route.name})


def _limits(pods: list[Pod], lane: Lane) -> dict[Endpoint, int]:
    return {
        Endpoint(pod.address, port): pod.group.max_concurrency
        for pod in pods
        if pod.group.is_canary == lane.is_canary
        and (port := pod.group.grpc_port if lane.is_grpc else pod.group.http_port)
    }
