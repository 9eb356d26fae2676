"""Runs the plan for each model against the simulated cluster, and checks it at every step."""

import random
from dataclasses import dataclass, field, replace
from datetime import datetime

from npuserve.api import API_VERSION, RESTART_ANNOTATION
from npuserve.api.model import InferenceModel
from npuserve.api.status import ModelStatus
from npuserve.kube_objects.views import deployment_view, record_view
from npuserve.plan import plan
from npuserve.plan.observed import CompetingModels, CompetingReservation, Observed
from npuserve.render.revision import Revision
from npuserve.render.workload import POOL_ANNOTATION
from npuserve.settings import Settings
from tests.support.simulation.cluster import Cluster

# The longest that the operator's view of pods lags behind.
STALE_SECONDS = 2


@dataclass
class Model:
    name: str
    spec: dict
    resource: InferenceModel | None = None
    children: dict = field(default_factory=dict)
    last_seen: Observed | None = None
    requeue_at: datetime | None = None
    reads_metrics: bool = False
    writes: int = 0
    # How many replicas a rollout must keep, but for one. Faults and scaling lower it.
    entitled: int = 0
    disturbed_at: datetime | None = None
    least_serving: int = 0
    reasons: list = field(default_factory=list)
    # What served first, and so was never judged.
    first_content: str | None = None

    @property
    def status(self):
        return self.resource.status

    @property
    def reason(self):
        return self.status.condition("Ready").reason

    @property
    def message(self):
        return self.status.condition("Ready").message

    def holds(self, condition):
        found = self.status.condition(condition)
        return found is not None and found.status == "True"

    def of_kind(self, kind):
        return [body for (each, _), body in self.children.items() if each == kind]


class World:
    def __init__(self, cards=(2, 2), seed=0, *, is_unreliable=False, versioned=False, **settings):
        self.random = random.Random(seed)
        self.cluster = Cluster.with_cards(self.random, cards, versioned=versioned)
        self.cluster.on_stop = self._check_stop
        self.settings = Settings(**settings)
        self.classes = {}
        self.models = {}
        # Stale caches, and an operator that is killed between any two writes.
        self.is_unreliable = is_unreliable
        self._pod_history = []
        self._view_time = self.cluster.now

    def apply(self, name="m", content=None, **changes):
        """Creates or edits a model. `content` is uploaded to a URI of its own."""
        model = self.models.setdefault(
            name, Model(name, {"accelerator": {"type": "simulated-npu"}})
        )
        if content:
            changes["artifact"] = {"uri": f"s3://models/{content.replace(' ', '-')}"}
            self.cluster.upload(changes["artifact"]["uri"], content)
        model.spec = model.spec | changes
        before = model.resource
        metadata = {
            "name": name,
            "uid": name,
            "generation": before.metadata.generation + 1 if before else 1,
        }
        metadata["annotations"] = before.metadata.annotations if before else {}
        resource = {"apiVersion": API_VERSION, "kind": "InferenceModel", "metadata": metadata}
        model.resource = InferenceModel.from_json(resource | {"spec": model.spec}).model_copy(
            update={"status": before.status if before else ModelStatus()}
        )
        if before and (before.spec.replicas, before.spec.rollout) != (
            model.resource.spec.replicas,
            model.resource.spec.rollout,
        ):
            self.disturb(model, lost=0)
        model.least_serving, model.reasons = len(self.cluster.serving(name)), []
        return model

    def annotate(self, model, annotations):
        metadata = model.resource.metadata.model_copy(update={"annotations": annotations})
        model.resource = model.resource.model_copy(update={"metadata": metadata})

    def restart(self, model):
        self.annotate(model, {RESTART_ANNOTATION: f"{self.cluster.now} {self.random.random()}"})

    def disturb(self, model, lost):
        model.entitled = max(0, min(model.entitled - lost, model.resource.spec.replicas))
        model.disturbed_at = self.cluster.now

    def contents(self, model):
        return sorted(pod.content for pod in self.cluster.serving(model.name))

    def run(self, seconds, until=None):
        end = self.cluster.after(seconds)
        while self.cluster.now < end:
            was_busy = self._step()
            if until and until():
                return
            # Only the plan's own timer wakes it, so a missing one shows as a rollout that hangs.
            timers = [self.cluster.next_due, *(m.requeue_at for m in self.models.values()), end]
            soonest = self.cluster.after(1)
            self.cluster.now = soonest if was_busy else max(soonest, min(filter(None, timers)))
        assert until is None, {name: model.message for name, model in self.models.items()}

    def settle(self):
        self.run(1500)

    def _step(self):
        cluster = self.cluster
        cluster.tick()
        pods = [(pod.model, pod.view) for pod in cluster.pods]
        self._pod_history = [*self._pod_history[-STALE_SECONDS:], (cluster.now, pods)]
        recent = cluster.after(-STALE_SECONDS)
        views = [view for view in self._pod_history if view[0] >= max(recent, self._view_time)]
        self._view_time, seen = self.random.choice(views) if self.is_unreliable else views[-1]

        is_busy = seen != pods
        for model in self.models.values():
            serving = len(cluster.serving(model.name))
            model.first_content = model.first_content or next(iter(self.contents(model)), None)
            model.least_serving = min(model.least_serving, serving)
            model.entitled = max(model.entitled, min(serving, model.resource.spec.replicas))
            is_busy |= self._reconcile(model, seen)
        return is_busy

    def _reconcile(self, model, pods):
        observed = Observed(
            model.resource,
            self.classes,
            records=[record_view(body) for body in model.of_kind("ControllerRevision")],
            deployments=[deployment_view(body) for body in model.of_kind("Deployment")],
            jobs=[job for (owner, _), job in self.cluster.jobs.items() if owner == model.name],
            pods=[view for owner, view in pods if owner == model.name],
            nodes=self.cluster.nodes,
            competing_models=self._competing_models(model, pods),
        )
        is_due = model.requeue_at and model.requeue_at <= self.cluster.now
        if observed == model.last_seen and not is_due:
            return False
        model.last_seen = observed
        if model.reads_metrics:
            observed = replace(observed, readings=self.cluster.readings(model.name))
        wanted = plan(observed, self.settings, self.cluster.now)
        model.requeue_at, model.reads_metrics = (
            wanted.requeue_at,
            bool(wanted.workloads_to_read),
        )
        _check_conditions(wanted.status)

        writes = self._writes(model, wanted)
        is_killed = self.is_unreliable and writes and self.random.random() < 0.1
        for write in writes[: self.random.randrange(len(writes))] if is_killed else writes:
            write()
            model.writes += 1
            _check_last_good_is_kept(model)
        if is_killed:
            model.last_seen, model.reads_metrics = None, False
        return bool(writes)

    def _writes(self, model, wanted):
        def puts(bodies):
            return [lambda b=b: self._put(model, b) for b in bodies if not _is_stored(model, b)]

        kept = {_slot(body) for body in wanted.records + wanted.objects}
        status = [lambda: self._set_status(model, wanted.status)] * (wanted.status != model.status)
        deletions = [lambda s=s: self.delete(model, s) for s in model.children if s not in kept]
        return puts(wanted.records) + status + puts(wanted.objects) + deletions

    def _set_status(self, model, status):
        # Through JSON, as the API server stores it.
        stored = ModelStatus.from_json(status.to_json())
        model.resource = model.resource.model_copy(update={"status": stored})
        if model.reason not in model.reasons[-1:]:
            model.reasons.append(model.reason)

    def _put(self, model, body):
        kind, name = _slot(body)
        model.children[kind, name] = body
        if kind == "Deployment":
            self.cluster.deployments[model.name, name] = body["spec"]
        elif kind == "Job":
            self.cluster.create_job(model.name, body)

    def delete(self, model, slot):
        kind, name = slot
        del model.children[slot]
        if kind == "Deployment":
            del self.cluster.deployments[model.name, name]
        elif kind == "Job":
            self.cluster.delete_job(model.name, name)

    def _competing_models(self, model, pods):
        claims, waiting = [], set()
        for competitor in self.models.values():
            if competitor is model:
                continue
            notes = competitor.status.rollout
            if notes.claim:
                key = f"default/{competitor.name}"
                claims.append(
                    CompetingReservation(
                        notes.claim.pool, key, notes.claim.since, bool(notes.handover)
                    )
                )
            for body in competitor.of_kind("Deployment"):
                live = [
                    p
                    for _, p in pods
                    if p.parent == body["metadata"]["name"] and not p.deletion_timestamp
                ]
                if max(len(live), body["spec"]["replicas"]) > sum(bool(p.node) for p in live):
                    waiting.add(body["metadata"]["annotations"].get(POOL_ANNOTATION))
        return CompetingModels(claims, frozenset(waiting - {None}))

    def _check_stop(self, pod):
        """The availability that the policy allows, each time the plan stops a serving pod."""
        model = self.models[pod.model]
        spec, left = model.resource.spec, len(self.cluster.serving(pod.model))
        # The plan cannot answer for a fault, or a recovery from one, that it has not yet seen.
        seen_until = self.cluster.after(-STALE_SECONDS - 1)
        if pod.has_recovered and pod.view.ready_since >= seen_until:
            self.disturb(model, lost=1)
        assert left >= model.entitled - 1, f"{left} of {model.entitled} replicas are left"
        has_seen_all = not model.disturbed_at or model.disturbed_at < seen_until
        if has_seen_all and spec.replicas and not spec.rollout.allow_downtime:
            assert left >= 1, "the last replica was stopped"


def _slot(body):
    return body["kind"], body["metadata"]["name"]


def _is_stored(model, body):
    stored = model.children.get(_slot(body))
    return stored is not None and (body["kind"] == "Job" or stored == body)


def _check_conditions(status):
    holding = [c.type for c in status.conditions if c.status == "True"]
    assert len({"Ready", "Reconciling", "Stalled"}.intersection(holding)) == 1
    assert ("Available" in holding) == (status.ready_replicas > 0)
    assert status.condition("Ready").message


def _check_last_good_is_kept(model):
    last_good = model.status.rollout.last_good
    stored = (Revision.from_json(body["data"]).name for body in model.of_kind("ControllerRevision"))
    running = (
        body["metadata"]["labels"]["npuserve.io/revision"] for body in model.of_kind("Deployment")
    )
    assert last_good is None or last_good in running or last_good in stored
