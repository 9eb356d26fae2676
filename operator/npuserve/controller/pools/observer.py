"""Tells a member's plan how its pools stand, and knows whom a change to either concerns."""

import contextlib
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from datetime import UTC, datetime

from pydantic import ValidationError

from npuserve.api.base import Json
from npuserve.api.model import InferenceModel
from npuserve.api.pool import ModelPool, pool_key, pool_named
from npuserve.controller.apply import Applier
from npuserve.controller.cache import Cache, Entry
from npuserve.controller.pools.tables import Tables
from npuserve.controller.reports import Reports
from npuserve.kube_objects import kinds
from npuserve.kube_objects.kinds import Key
from npuserve.kube_objects.views import deployment_view, pools_named_in
from npuserve.plan.pools.member import MemberRequest
from npuserve.plan.pools.view import Pools, PoolView, Replica
from npuserve.render import names
from npuserve_runtime.contract import layout
from npuserve_runtime.contract.pool import REPORT_PATH, MemberReport, Report

_NOT_LISTED = MemberReport()


@dataclass
class _Pool:
    # The uid of each model that refers to it, by the model's name.
    members: dict[str, str] = field(default_factory=dict)
    # As of this version of the resource. None if it cannot be read.
    version: int = 0
    resource: ModelPool | None = None
    # What the members were last told of.
    gist: object = None
    # By the uid of each ready pod that has no report.
    unreadable_since: dict[str, datetime] = field(default_factory=dict)


@dataclass
class PoolObserver:
    applier: Applier
    cache: Cache
    notify: Callable[[Key], None]
    now: Callable[[], datetime] = lambda: datetime.now(UTC)

    def __post_init__(self) -> None:
        self.reports = Reports(Report, layout.METRICS_PORT, REPORT_PATH, self._on_report)
        self.tables = Tables(self.applier, self.cache, self.reports, self.notify, self.now)
        self._pools: dict[Key, _Pool] = {}
        # The pools that each model refers to.
        self._pools_of: dict[Key, set[Key]] = {}

    def members_of(self, pool: Key) -> list[Key]:
        state = self._pools.get(pool)
        return [(pool[0], name) for name in state.members] if state else []

    def pools_of(self, member: Key) -> Iterable[Key]:
        return self._pools_of.get(member, ())

    def on_change(self, entry: Entry) -> list[Key]:
        """Returns the members whose pool has changed."""
        if entry.model is None:
            return []
        key = entry.model
        if entry.kind is kinds.MODEL:
            self._index(key)
        if entry.kind in (kinds.MODEL, kinds.ENDPOINT_SLICE):
            for pool in self.pools_of(key):
                self.notify(pool)
        if pool_named(key[1]) is None:
            return []
        if entry.kind is kinds.POD:
            self.reports.watch(entry, exists=self.cache.get(kinds.POD, entry.key) is entry)
        state = self._pools.setdefault(key, _Pool())
        before, state.gist = state.gist, self._gist(key)
        if not (state.members or self.cache.resource(key)):
            del self._pools[key]
        if before == state.gist:
            return []
        self.notify((key[0], names.POOL_TABLE_KEY))
        return self.members_of(key)

    def take(self, member: Key, uid: str, request: MemberRequest) -> None:
        """What the member's latest plan asks for."""
        before = self.tables.request_of(member)
        if before or request.entries or member in self._pools_of:
            self.tables.take(member, uid, request)
            self._index(member)
        for pool in (before.wakes if before else frozenset()) ^ request.wakes:
            self.notify((member[0], pool_key(pool)))

    def waiting_members(self, pool: Key) -> int:
        requests = filter(None, map(self.tables.request_of, self.members_of(pool)))
        return sum(pool_named(pool[1]) in each.wakes for each in requests)

    def observe(self, key: Key, model: InferenceModel) -> Pools:
        if pool_named(key[1]) is not None:
            _, refusal = self.tables.place_of(key[0], "")
            return Pools(refusal=refusal, members=len(self.members_of(key)))
        if key not in self._pools_of:
            return _NO_POOLS
        uid = model.metadata.uid
        views = (self._view(pool, uid) for pool in self._pools_of[key])
        by_name = {view.pool.metadata.name: view for view in views if view}
        return Pools(by_name, *self.tables.place_of(key[0], uid))

    def _index(self, member: Key) -> None:
        model, request = self.cache.get(kinds.MODEL, member), self.tables.request_of(member)
        named = (
            {*pools_named_in(model.body), *(request.entries if request else ())} if model else ()
        )
        pools = {(member[0], pool_key(name)) for name in named}
        before = self._pools_of.pop(member, set())
        if pools:
            self._pools_of[member] = pools
        for pool in pools:
            assert model
            self._pools.setdefault(pool, _Pool()).members[member[1]] = model.uid
        for pool in before - pools:
            del self._pools[pool].members[member[1]]
            if not (self._pools[pool].members or self.cache.resource(pool)):
                del self._pools[pool]
        for pool in before ^ pools:
            self.notify(pool)
        if before - pools:
            self.notify((member[0], names.POOL_TABLE_KEY))

    def _gist(self, key: Key) -> object:
        """What members' plans read of a pool, so that no other change wakes a hundred of them."""
        entry = self.cache.resource(key)
        status: Json = entry.body.get("status", {}) if entry else {}
        return (
            entry
            and (entry.uid, entry.body["spec"], entry.body["metadata"].get("deletionTimestamp")),
            [
                (c["type"], c["status"], c["reason"], c["message"])
                for c in status.get("conditions", [])
            ],
            status.get("autoscaling"),
            status.get("rollout", {}).get("lastGood"),
            {
                (
                    pod.uid,
                    pod.ip,
                    pod.has_started,
                    pod.ready_since,
                    pod.deletion_timestamp,
                    pod.has_ended,
                )
                for pod in self.cache.pods_of(key)
            },
            {each.key for each in self.cache.belonging_to(key, kinds.DEPLOYMENT)},
            self._diversion(key),
        )

    def _diversion(self, key: Key) -> tuple[bool, bool]:
        service = self.cache.get(kinds.SERVICE, (key[0], names.service_name(key[1])))
        selector = service.body["spec"].get("selector", {}) if service else {}
        return any(self.cache.belonging_to(key, kinds.ENDPOINT_SLICE)), names.DIVERTED in selector

    def _view(self, key: Key, uid: str) -> PoolView | None:
        entry, state = self.cache.resource(key), self._pools[key]
        if entry is None or "deletionTimestamp" in entry.body["metadata"]:
            return None
        if state.version != entry.version:
            state.version = entry.version
            # One that a newer release wrote goes on as it was last understood.
            with contextlib.suppress(ValidationError):
                state.resource = ModelPool.from_json(entry.body)
        if state.resource is None:
            return None
        replicas = []
        for pod in sorted(self.cache.pods_of(key), key=lambda each: each.name):
            if not (pod.has_ended or pod.deletion_timestamp):
                report = self.reports.of(pod.uid)
                replicas.append(
                    Replica(pod, report.members.get(uid, _NOT_LISTED) if report else None)
                )
        state.unreadable_since = {
            each.pod.uid: state.unreadable_since.get(each.pod.uid) or self.now()
            for each in replicas
            if each.pod.ready_since and each.report is None
        }
        deployments = self.cache.belonging_to(key, kinds.DEPLOYMENT)
        return PoolView(
            state.resource,
            replicas,
            [deployment_view(each.body) for each in deployments],
            *self._diversion(key),
            min(state.unreadable_since.values(), default=None),
        )

    def _on_report(self, pool: Key, before: Report | None, after: Report | None) -> None:
        state = self._pools.get(pool)
        for name, uid in state.members.items() if state else ():
            if not (before and after) or before.members.get(uid) != after.members.get(uid):
                self.notify((pool[0], name))
        if (before and before.version) != (after and after.version):
            self.notify((pool[0], names.POOL_TABLE_KEY))


_NO_POOLS = Pools()
