"""One reconcile: observe, plan, apply."""

from dataclasses import dataclass, field
from datetime import UTC, datetime
from http import HTTPStatus

import aiohttp
from pydantic import ValidationError

from npuserve.api.base import Json
from npuserve.api.model import InferenceModel
from npuserve.controller.apply import REFUSAL_REASONS, Children, Writes
from npuserve.controller.cache import Cache, Entry, Key
from npuserve.controller.competing_models import CompetingModelIndex
from npuserve.controller.events import last_warning, post_events
from npuserve.controller.load.scraper import Readings
from npuserve.controller.network import NetworkObserver
from npuserve.kube_client.client import ApiError, Client
from npuserve.kube_objects import kinds
from npuserve.kube_objects.views import deployment_view, job_view, record_view
from npuserve.plan import plan
from npuserve.plan.observed import Observed, Pod, Problem
from npuserve.plan.status.build import unreadable_spec_status
from npuserve.render.revision import Workload
from npuserve.settings import Settings

# Someone else wrote first. The watch brings their change, and with it another reconcile.
_CONFLICT_RETRY_SECONDS = 1


@dataclass
class _Memory:
    """What one reconcile of a model leaves for the next. All of it may be lost without harm."""

    uid: str
    refusal: Problem | None
    writes: Writes = field(default_factory=Writes)
    event_lookups: frozenset[str] = frozenset()
    workloads_to_read: list[Workload] = field(default_factory=list)
    readings: Readings = field(default_factory=Readings)


@dataclass
class Reconciler:
    client: Client
    cache: Cache
    children: Children
    competing_models: CompetingModelIndex
    network: NetworkObserver
    pod_session: aiohttp.ClientSession
    settings: Settings
    _memories: dict[Key, _Memory] = field(default_factory=dict)

    async def reconcile(self, key: Key) -> float | None:
        """Returns the seconds after which to look again, if nothing changes before."""
        entry = self.cache.get(kinds.MODEL, key)
        if entry is None or "deletionTimestamp" in entry.body["metadata"]:
            # Kubernetes deletes the children, through their owner references.
            self._memories.pop(key, None)
            return None
        try:
            return await self._reconcile(entry)
        except ApiError as error:
            if error.status in (HTTPStatus.CONFLICT, HTTPStatus.NOT_FOUND):
                return _CONFLICT_RETRY_SECONDS
            raise

    async def _reconcile(self, entry: Entry) -> float | None:
        try:
            model = InferenceModel.from_json(entry.body)
        except ValidationError as error:
            await self._write_status(
                entry, unreadable_spec_status(entry.body, error, datetime.now(UTC)).to_json()
            )
            return None
        memory = self._memory(entry.key, model)
        observed = await self._observe(entry.key, model, memory)
        now = datetime.now(UTC)
        wanted = plan(observed, self.settings, now)
        memory.event_lookups, memory.workloads_to_read = (
            wanted.event_lookups,
            wanted.workloads_to_read,
        )

        await self.children.ensure(wanted.records, memory.writes)
        # The status holds the rollout's decisions, so it is stored before they are acted on.
        await self._write_status(entry, wanted.status.to_json())
        await self.children.ensure(wanted.objects, memory.writes)
        await self.children.prune(
            entry.key, entry.uid, wanted.records + wanted.objects, memory.writes
        )
        await self.children.delete_pods(entry.key[0], wanted.pods_to_delete)
        await post_events(self.client, model, wanted.status, f"{now:%Y-%m-%dT%H:%M:%SZ}")

        memory.refusal = memory.writes.refusal
        if memory.refusal != observed.refusal:
            return 0
        again = wanted.requeue_at
        due = (again - datetime.now(UTC)).total_seconds() if again else None
        return min(
            (delay for delay in (due, memory.writes.retry_in) if delay is not None), default=None
        )

    def _memory(self, key: Key, model: InferenceModel) -> _Memory:
        if key not in self._memories or self._memories[key].uid != model.metadata.uid:
            ready = model.status.condition("Ready")
            was_refused = ready is not None and ready.reason in REFUSAL_REASONS
            refusal = Problem(ready.reason, ready.message) if ready and was_refused else None
            self._memories[key] = _Memory(model.metadata.uid, refusal)
        return self._memories[key]

    async def _observe(self, key: Key, model: InferenceModel, memory: _Memory) -> Observed:
        def pods() -> list[Pod]:
            return [entry.pod for entry in self.cache.belonging_to(key, kinds.POD) if entry.pod]

        def bodies(kind: kinds.Kind) -> list[Json]:
            entries = self.cache.belonging_to(key, kind)
            return [
                entry.body for entry in entries if entry.owner_uid in (model.metadata.uid, None)
            ]

        warnings = {
            uid: await last_warning(self.client, key[0], uid) for uid in memory.event_lookups
        }
        if memory.workloads_to_read:
            await memory.readings.refresh(self.pod_session, model, memory.workloads_to_read, pods())
        else:
            memory.readings = Readings()
        network = await self.network.observe(key, model)
        return Observed(
            model,
            self.cache.classes,
            records=list(map(record_view, bodies(kinds.RECORD))),
            deployments=list(map(deployment_view, bodies(kinds.DEPLOYMENT))),
            jobs=list(map(job_view, bodies(kinds.JOB))),
            pods=pods(),
            nodes=self.cache.nodes,
            competing_models=self.competing_models.competing_with(key),
            readings=memory.readings.latest,
            load=memory.readings.meter.load,
            network=network,
            warnings=warnings,
            refusal=memory.refusal,
        )

    async def _write_status(self, entry: Entry, status: Json) -> None:
        if status != entry.body.get("status"):
            path = f"{kinds.MODEL.path(*entry.key)}/status"
            self.cache.put(
                kinds.MODEL, await self.client.patch(path, str(entry.version), {"/status": status})
            )
