"""One reconcile (observe, plan, apply), and which models need one after a change in the cluster.

Its clock and all that it calls are given to it, so that the tests' simulator runs this same code.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime

from pydantic import ValidationError

from npuserve.api.base import Json
from npuserve.api.model import InferenceModel
from npuserve.api.pool import read_resource
from npuserve.controller.allocator import Allocator
from npuserve.controller.apply import REFUSAL_REASONS, Applier, WriteLog, retrying_conflicts
from npuserve.controller.cache import Cache, Entry
from npuserve.controller.events import last_warning, post_events
from npuserve.controller.load.scraper import Scraper
from npuserve.controller.network import NetworkObserver
from npuserve.controller.pod_logs import last_log_lines
from npuserve.kube_client.client import Client
from npuserve.kube_objects import kinds
from npuserve.kube_objects.kinds import Key
from npuserve.kube_objects.views import deployment_view, job_view, record_view
from npuserve.plan import Plan, plan
from npuserve.plan.cards.giving_way import HURRIED_GRACE_SECONDS
from npuserve.plan.conditions import READINESS, Cause
from npuserve.plan.observed import Observed
from npuserve.plan.pools.replicas import pods_to_read
from npuserve.plan.status import unreadable_spec_status
from npuserve.render.revision import Workload
from npuserve.settings import Settings
from npuserve_runtime.contract.failure import Reason


@dataclass
class _ModelState:
    """What one reconcile of a model leaves for the next. All of it may be lost without harm."""

    uid: str
    refusal: Cause | None
    scraper: Scraper
    writes: WriteLog = field(default_factory=WriteLog)
    event_lookups: frozenset[str] = frozenset()
    workloads_to_read: list[Workload] = field(default_factory=list)


@dataclass
class Reconciler:
    client: Client
    cache: Cache
    network: NetworkObserver
    new_scraper: Callable[[], Scraper]
    is_served: Callable[[kinds.Kind], bool]
    settings: Settings
    now: Callable[[], datetime] = lambda: datetime.now(UTC)

    def __post_init__(self) -> None:
        self._applier = Applier(self.client, self.cache, self.is_served)
        self.allocator = Allocator(self.cache)
        self._states: dict[Key, _ModelState] = {}
        # What a model will be after a write of ours that calls for no further reconcile.
        self._echoes: dict[Key, Json] = {}

    def on_change(self, entry: Entry) -> set[Key]:
        """Takes in a change to the cache. Returns the models to reconcile."""
        echo = self._echoes.pop(entry.key, None) if entry.kind in kinds.RESOURCES else None
        if echo and echo == entry.unversioned_body:
            return set()
        self.allocator.on_change(entry)
        if entry.model:
            return {entry.model}
        if entry.kind is kinds.CLASS:
            return {model.key for model in self.cache.resources()}
        if entry.kind is kinds.NODE:
            # Those with a pod on this node, or a replica that still looks for one.
            return self.allocator.claiming | {
                each.model
                for each in self.cache.all(kinds.POD)
                if each.model and each.pod and each.pod.node in (entry.key[1], None)
            }
        return set()

    async def reconcile(self, key: Key) -> float | None:
        """Returns the seconds after which to requeue the model, if nothing changes before."""
        entry = self.cache.resource(key)
        if entry is None or "deletionTimestamp" in entry.body["metadata"]:
            # Kubernetes deletes the children, through their owner references.
            self._states.pop(key, None)
            return None
        return await retrying_conflicts(self._reconcile(entry))

    async def _reconcile(self, entry: Entry) -> float | None:
        try:
            model = read_resource(entry.body)
        except ValidationError as error:
            status = unreadable_spec_status(entry.body, error, self.now())
            await self._write_status(entry, status.to_json())
            return None
        state = self._state(entry.key, model)
        observed = await self._observe(entry.key, model, state)
        now = self.now()
        desired = plan(observed, self.settings, now)
        if pods := desired.log_lookups:
            # This plan stops those pods, so it is made again with their logs before it is applied.
            logs = {pod: await last_log_lines(self.client, entry.key[0], pod) for pod in pods}
            desired = plan(replace(observed, logs=logs), self.settings, now)
        state.event_lookups = desired.event_lookups
        state.workloads_to_read = desired.workloads_to_read
        await self._apply(entry, desired, state.writes)
        await post_events(self.client, model, desired.status, now)

        state.refusal = state.writes.refusal
        if state.refusal != observed.refusal:
            return 0
        due = (desired.requeue_at - self.now()).total_seconds() if desired.requeue_at else None
        return min(
            (delay for delay in (due, state.writes.retry_in) if delay is not None), default=None
        )

    def _state(self, key: Key, model: InferenceModel) -> _ModelState:
        if key not in self._states or self._states[key].uid != model.metadata.uid:
            ready = model.status.condition("Ready")
            was_refused = ready is not None and ready.reason in REFUSAL_REASONS
            refusal = Cause(Reason(ready.reason), ready.message) if ready and was_refused else None
            self._states[key] = _ModelState(model.metadata.uid, refusal, self.new_scraper())
        return self._states[key]

    async def _observe(self, key: Key, model: InferenceModel, state: _ModelState) -> Observed:
        def bodies(kind: kinds.Kind) -> list[Json]:
            entries = self.cache.belonging_to(key, kind)
            return [
                entry.body for entry in entries if entry.owner_uid in (model.metadata.uid, None)
            ]

        warnings = {
            uid: await last_warning(self.client, key[0], uid) for uid in state.event_lookups
        }
        network = await self.network.observe(key, model)
        if workloads := state.workloads_to_read:
            pods = self.cache.pods_of(key)
            pods += pods_to_read(workloads, self.network.pools.observe(key, model))
            await state.scraper.refresh(model, workloads, pods, network.router.queued)
        else:
            state.scraper = self.new_scraper()
        return Observed(
            model,
            self.cache.classes,
            records=list(map(record_view, bodies(kinds.CONTROLLER_REVISION))),
            deployments=list(map(deployment_view, bodies(kinds.DEPLOYMENT))),
            jobs=list(map(job_view, bodies(kinds.JOB))),
            pods=self.cache.pods_of(key),
            nodes=self.cache.nodes,
            grant=self.allocator.grant_for(key),
            readings=state.scraper.readings,
            load=state.scraper.meter.load,
            network=network,
            pools=self.network.pools.observe(key, model),
            warnings=warnings,
            refusal=state.refusal,
        )

    async def _apply(self, entry: Entry, desired: Plan, writes: WriteLog) -> None:
        await self._applier.ensure(desired.records, writes)
        # The status holds the rollout's decisions, so it is stored before they are acted on.
        await self._write_status(entry, desired.status.to_json())
        self.network.pools.take(entry.key, entry.uid, desired.member)
        await self._applier.ensure(desired.objects, writes)
        # Before the ReplicaSet deletes them, since a kubelet keeps to the first grace period.
        await self._applier.delete_pods(entry.key[0], desired.pods_to_hurry, HURRIED_GRACE_SECONDS)
        await self._applier.prune(entry.key, entry.uid, desired.records + desired.objects, writes)
        await self._applier.delete_pods(entry.key[0], desired.pods_to_delete)
        await self._applier.mark_pods(entry.key[0], desired.pods_to_mark)
        for pod, annotations in desired.pod_annotations:
            await self._applier.annotate_pod(entry.key[0], pod, annotations)

    async def _write_status(self, entry: Entry, status: Json) -> None:
        if status != (before := entry.body.get("status", {})):
            if _read_by_plans(status) == _read_by_plans(before):
                self._echoes[entry.key] = entry.unversioned_body | {"status": status}
            path = f"{entry.kind.path(*entry.key)}/status"
            stored = await self.client.patch(path, str(entry.version), {"/status": status})
            self.cache.put(entry.kind, stored)


def _read_by_plans(status: Json) -> Json:
    conditions = status.get("conditions", [])
    return status | {"conditions": [each for each in conditions if each["type"] not in READINESS]}
