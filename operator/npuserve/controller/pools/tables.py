"""Keeps each namespace's table what its members ask for, and has the pools' pods read it."""

import contextlib
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import datetime, timedelta

from pydantic import ValidationError

from npuserve.api.pool import pool_key, pool_named
from npuserve.controller.apply import Applier, WriteLog, retrying_conflicts
from npuserve.controller.cache import Cache
from npuserve.controller.reports import Reports
from npuserve.kube_objects import kinds
from npuserve.kube_objects.kinds import Key
from npuserve.plan.conditions import Cause
from npuserve.plan.pools.member import MemberRequest
from npuserve.plan.pools.table import Entries, TablePlan, entries_in, plan_table
from npuserve.render import names
from npuserve.render.pool_table import pool_table
from npuserve_runtime.contract.pool import TABLE_FILE, Report, Table

# A kubelet may hear of the changed pod before it hears of the changed table.
_NUDGE_PAUSES = (1, 1, 2, 4, 8, 16)


@dataclass
class _Nudge:
    version: str
    tries: int = 0
    next_at: datetime | None = None


@dataclass
class _Namespace:
    # By the member's name, with its uid. A member that has yet to be reconciled is missing.
    requests: dict[str, tuple[str, MemberRequest]] = field(default_factory=dict)
    plan: TablePlan = field(default_factory=TablePlan)
    writes: WriteLog = field(default_factory=WriteLog)
    # By the pod's uid.
    nudges: dict[str, _Nudge] = field(default_factory=dict)


@dataclass
class Tables:
    applier: Applier
    cache: Cache
    reports: Reports[Report]
    notify: Callable[[Key], None]
    now: Callable[[], datetime]

    def __post_init__(self) -> None:
        self._namespaces: dict[str, _Namespace] = {}

    def request_of(self, member: Key) -> MemberRequest | None:
        found = self._namespaces.get(member[0], _NOTHING).requests.get(member[1])
        return found[1] if found else None

    def take(self, member: Key, uid: str, request: MemberRequest) -> None:
        state = self._namespaces.setdefault(member[0], _Namespace())
        before = state.requests.get(member[1])
        state.requests[member[1]] = uid, request
        if before != (uid, request):
            self.notify((member[0], names.POOL_TABLE_KEY))

    def place_of(self, namespace: str, uid: str) -> tuple[int | None, Cause | None]:
        """The member's port, and why the table does not hold what it asks for."""
        state = self._namespaces.get(namespace, _NOTHING)
        return state.plan.ports.get(uid), state.plan.refusals.get(uid) or state.writes.refusal

    async def reconcile(self, key: Key) -> float | None:
        return await retrying_conflicts(self._reconcile(key))

    async def _reconcile(self, key: Key) -> float | None:
        namespace = key[0]
        state = self._namespaces.setdefault(namespace, _Namespace())
        pools = {
            pool_named(each.key[1]) or "": each
            for each in self.cache.all(kinds.POOL)
            if each.key[0] == namespace and "deletionTimestamp" not in each.body["metadata"]
        }
        last_good = {
            name: each.body.get("status", {}).get("rollout", {}).get("lastGood")
            for name, each in pools.items()
        }
        stored = self._stored(namespace) or state.plan.table
        plan = plan_table(self._asked(namespace, state, stored), last_good, stored)
        uids = {name: each.uid for name, each in pools.items()}
        objects = [pool_table(namespace, plan.table, uids)] if pools else []
        before = {uid: self.place_of(namespace, uid) for uid, _ in state.requests.values()}
        refusal = state.writes.refusal
        await self.applier.ensure(objects, state.writes)
        # No Service leads to a port before the port is stored as its member's.
        state.plan = state.plan if state.writes.refusal else plan
        await self.applier.prune(key, None, objects, state.writes)
        for name, (uid, _) in state.requests.items():
            if before.get(uid) != self.place_of(namespace, uid):
                self.notify((namespace, name))
        for name in pools if refusal != state.writes.refusal else ():
            self.notify((namespace, pool_key(name)))
        delays = [await self._nudge(namespace, state), state.writes.retry_in]
        if not (pools or state.requests):
            del self._namespaces[namespace]
        return min((each for each in delays if each is not None), default=None)

    def _stored(self, namespace: str) -> Table | None:
        if entry := self.cache.get(kinds.POOL_TABLE, (namespace, names.POOL_TABLE)):
            with contextlib.suppress(ValidationError, KeyError):
                return Table.model_validate_json(entry.body["data"][TABLE_FILE])
        return None

    def _asked(self, namespace: str, state: _Namespace, stored: Table) -> dict[str, Entries]:
        """A member that has not been reconciled since the operator's start keeps what it has."""

        def exists(name: str, uid: str) -> bool:
            model = self.cache.get(kinds.MODEL, (namespace, name))
            return bool(model and model.uid == uid)

        state.requests = {n: each for n, each in state.requests.items() if exists(n, each[0])}
        asked: dict[str, Entries] = {
            uid: entries
            for uid, entries in entries_in(stored).items()
            if exists(next(iter(entries.values())).name, uid)
        }
        return asked | {uid: request.entries for uid, request in state.requests.values()}

    async def _nudge(self, namespace: str, state: _Namespace) -> float | None:
        """Returns the seconds until a pod that is still behind is due again."""
        now, before, state.nudges = self.now(), state.nudges, {}
        for name, pool in state.plan.table.pools.items():
            for pod in self.cache.pods_of((namespace, pool_key(name))):
                report = self.reports.of(pod.uid)
                is_behind = report is None or report.version != pool.version
                if not (is_behind and pod.has_started) or pod.has_ended or pod.deletion_timestamp:
                    continue
                known = before.get(pod.uid)
                nudge = known if known and known.version == pool.version else _Nudge(pool.version)
                state.nudges[pod.uid] = nudge
                if nudge.tries == 0 or (nudge.next_at and nudge.next_at <= now):
                    pause = next(iter(_NUDGE_PAUSES[nudge.tries :]), None)
                    nudge.tries += 1
                    nudge.next_at = now + timedelta(seconds=pause) if pause else None
                    stamp = {names.POOL_TABLE_SEEN: f"{pool.version}-{nudge.tries}"}
                    await self.applier.annotate_pod(namespace, pod, stamp)
        due = min(filter(None, (each.next_at for each in state.nudges.values())), default=None)
        return (due - now).total_seconds() if due else None


_NOTHING = _Namespace()
