"""Runs the controller against the simulated cluster, and checks it at every step."""

import random

from npuserve.api import API_VERSION, REQUEST_ANNOTATION, RESTART_ANNOTATION
from npuserve.api.model import InferenceModel
from npuserve.api.status import ModelStatus
from npuserve.cli.cluster.requests import request_for
from npuserve.cli.cluster.revisions import Revisions
from npuserve.kube_objects import kinds
from npuserve.kube_objects.kinds import key_of
from npuserve.plan.signals import Network
from npuserve.render import names
from npuserve.settings import Settings
from tests.support.simulation.api import SimulatedApi
from tests.support.simulation.cluster import Cluster
from tests.support.simulation.controller import NAMESPACE, Controller
from tests.support.simulation.model import Model, check_conditions, check_last_good_is_kept
from tests.support.simulation.publisher import Publisher
from tests.support.simulation.steering import check_steering

# The longest that the operator's view of pods lags behind.
STALE_SECONDS = 2
_SET_BY_THE_SERVER = ("uid", "resourceVersion", "creationTimestamp")


class World:
    rounds_per_second = 1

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
        self._view_time, self._seen_pods = self.cluster.now, {}
        self.api = SimulatedApi(self.cluster)
        self._controller = Controller(self)
        self._publisher = Publisher()

    def apply(self, name="m", content=None, namespace=NAMESPACE, **changes):
        """Creates or edits a model. `content` is uploaded to a URI of its own."""
        model = self.models.setdefault(
            name, Model(name, {"accelerator": {"type": "simulated-npu"}}, namespace)
        )
        self.cluster.namespaces[name] = model.namespace
        if content:
            changes["artifact"] = {"uri": f"s3://models/{content.replace(' ', '-')}"}
            self.cluster.upload(changes["artifact"]["uri"], content)
        model.spec, model.committed = model.spec | changes, None
        before = model.resource
        metadata = {
            "name": name,
            "namespace": model.namespace,
            "uid": name,
            "generation": before.metadata.generation + 1 if before else 1,
        }
        metadata["annotations"] = before.metadata.annotations if before else {}
        resource = {"apiVersion": API_VERSION, "kind": "InferenceModel", "metadata": metadata}
        model.resource = InferenceModel.from_json(resource | {"spec": model.spec}).model_copy(
            update={"status": before.status if before else ModelStatus()}
        )
        self._store_model(model)
        if before and _policy(before.spec) != _policy(model.resource.spec):
            self.disturb(model, lost=0)
        model.least_serving, model.reasons = len(self.cluster.serving(name)), []
        return model

    def annotate(self, model, annotations):
        metadata = model.resource.metadata.model_copy(update={"annotations": annotations})
        model.resource = model.resource.model_copy(update={"metadata": metadata})
        self._store_model(model)

    def restart(self, model):
        model.committed = None
        self.annotate(model, {RESTART_ANNOTATION: f"{self.cluster.now} {self.random.random()}"})

    def body(self, model):
        return self.api.objects[kinds.MODEL, model.key]

    def revisions(self, model):
        """As the command line reads them."""
        slots = [name for kind, name in model.children if kind == "ControllerRevision"]
        records = [self.api.objects[kinds.CONTROLLER_REVISION, (NAMESPACE, n)] for n in slots]
        return Revisions.of(self.body(model), records)

    def request(self, model, action, revision=None):
        """As `npuserve promote`, `abort` and `rollback` do. Returns the request."""
        if revision is None:
            is_rollback = action == "Rollback"
            revision = (
                self.revisions(model).previous().name
                if is_rollback
                else model.status.rollout.target
            )
        request = request_for(self.body(model), action, revision)
        annotation = {REQUEST_ANNOTATION: request.model_dump_json(by_alias=True)}
        self.annotate(model, model.resource.metadata.annotations | annotation)
        return request

    def ask(self, model, action, revision=None):
        """Makes a request, and returns the operator's answer."""
        number = self.request(model, action, revision).number

        def is_answered():
            answer = model.status.request
            return answer and answer.number == number and not answer.is_pending

        self.run(120, until=is_answered)
        return model.status.request

    def disturb(self, model, lost):
        model.entitled = max(0, min(model.entitled - lost, model.replicas))
        model.disturbed_at = self.cluster.now

    def contents(self, model):
        return sorted(pod.content for pod in self.cluster.serving(model.name))

    def run(self, seconds, until=None):
        end = self.cluster.after(seconds)
        while self.cluster.now < end:
            was_busy = self._step()
            if until and until():
                return
            # Only its own timers and triggers wake the controller, so a missing one is a hang.
            timers = [self.cluster.next_due, *(m.requeue_at for m in self.models.values()), end]
            timers.append(self._controller.recheck_at)
            soonest = self.cluster.after(1)
            self.cluster.now = soonest if was_busy else max(soonest, min(filter(None, timers)))
        assert until is None, {name: model.message for name, model in self.models.items()}

    def settle(self):
        self.run(1500)

    def delete(self, model, slot):
        """Deletes a child behind the controller's back."""
        kind, key = kinds.CHILDREN[slot[0]], (NAMESPACE, slot[1])
        uid = self.api.objects[kind, key]["metadata"]["uid"]
        self._carry_out(model, kind, key, None)
        self._controller.cache.remove(kind, key, uid, next(self.api.versions))

    def scrape(self, scraper, model):
        scraper.readings = self.cluster.readings(model.metadata.name)

    def network(self, name):
        return Network()

    def _step(self):
        cluster = self.cluster
        cluster.tick()
        pods = {pod.view.uid: (pod.model, pod.view) for pod in cluster.pods}
        self._pod_history = [*self._pod_history[-STALE_SECONDS:], (cluster.now, pods)]
        recent = cluster.after(-STALE_SECONDS)
        views = [view for view in self._pod_history if view[0] >= max(recent, self._view_time)]
        self._view_time, seen = self.random.choice(views) if self.is_unreliable else views[-1]

        self._seen_pods = seen
        if self._controller.settings is not self.settings:
            self.restart_controller()
        self._publisher.publish(self)
        self._controller.see_pods(seen)

        is_busy = seen != pods
        for model in self.models.values():
            serving = len(cluster.serving(model.name))
            model.first_content = model.first_content or next(iter(self.contents(model)), None)
            model.least_serving = min(model.least_serving, serving)
            model.entitled = max(model.entitled, min(serving, model.replicas))
            is_busy |= self._reconcile(model)
        # A turn takes several reconciles of several models, and those take no second each.
        for _ in range(self.rounds_per_second - 1):
            for model in self.models.values():
                is_busy |= self._reconcile(model)
        return is_busy or self._controller.allocator.has_news or bool(self._controller.queue)

    def _reconcile(self, model):
        self._controller.allocate()
        is_due = model.requeue_at and model.requeue_at <= self.cluster.now
        if not (is_due or model.last_seen is None or model.name in self._controller.queue):
            return False
        model.last_seen, delay = self._controller.reconcile(model.name)
        model.requeue_at = None if delay is None else self.cluster.after(delay)

        writes, is_killed = self._take_writes()
        for write in writes:
            self._carry_out(model, *write)
            model.writes += 1
            check_last_good_is_kept(model)
        if is_killed:
            self.restart_controller()
        return bool(writes) or is_killed

    def _take_writes(self):
        """Those of the last reconcile that were made, and whether the operator was then killed."""
        writes, self.api.writes = self.api.writes, []
        if self.is_unreliable and writes and self.random.random() < 0.1:
            return writes[: self.random.randrange(len(writes))], True
        return writes, False

    def drain(self, node):
        """Cordons the node. Returns a function that evicts what the budgets allow, as kubectl
        does again and again, and says whether the node is empty."""
        self.cluster.change_node(node, is_cordoned=True)

        def evict():
            pods = [p for p in self.cluster.pods if p.view.node == node and not p.is_job]
            for pod in (pod for pod in pods if not pod.view.deletion_timestamp):
                model = self.models[pod.model]
                floors = [b["spec"]["minAvailable"] for b in model.of_kind("PodDisruptionBudget")]
                if not pod.serves or len(self.cluster.serving(pod.model)) > max(floors, default=0):
                    self.disturb(model, lost=1)
                    self.cluster.stop(pod)
            return not pods

        return evict

    def restart_controller(self):
        self._controller = Controller(self)
        self._controller.see_pods(self._seen_pods)

    def _carry_out(self, model, kind, key, body):
        """Stores a write, and has the cluster act on it. No body means a deletion."""
        cluster, name = self.cluster, key[1]
        if kind is kinds.POD and body:
            for pod in [pod for pod in cluster.pods if pod.view.name == name]:
                pod.set(is_marked=body["metadata"]["annotations"] == names.STOP_FIRST)
        elif kind is kinds.POD:
            for pod in [pod for pod in cluster.pods if pod.view.name == name]:
                served, grace = pod.serves, self.api.grace_seconds[kind, key]
                if not pod.view.deletion_timestamp:
                    cluster.stop(pod, grace)
                if served and cluster.on_stop:
                    cluster.on_stop(pod)
        elif body is None:
            del self.api.objects[kind, key], model.children[kind.name, name]
            if kind is kinds.DEPLOYMENT:
                del cluster.deployments[model.name, name]
            elif kind is kinds.JOB:
                cluster.delete_job(model.name, name)
        elif kind in kinds.RESOURCES:
            self.api.objects[kind, key] = body
            self._set_status(model, ModelStatus.from_json(body["status"]))
        else:
            self.api.objects[kind, key] = body
            applied = {k: v for k, v in body["metadata"].items() if k not in _SET_BY_THE_SERVER}
            model.children[kind.name, name] = body | {"metadata": applied}
            if kind is kinds.DEPLOYMENT:
                cluster.deployments[model.name, name] = body["spec"]
            elif kind is kinds.JOB:
                cluster.create_job(model.name, body)

    def _set_status(self, model, status):
        check_conditions(status)
        check_steering(model, status, self.cluster)
        model.resource = model.resource.model_copy(update={"status": status})
        if model.reason not in model.reasons[-1:]:
            model.reasons.append(model.reason)

    def store(self, kind, body):
        """A write by someone other than the controller, which its watch then shows."""
        body = self.api.objects[kind, key_of(body)] = self.api.next_version_of(body)
        self._controller.cache.put(kind, body)

    def _store_model(self, model):
        given = {"metadata": model.resource.metadata.model_dump(), "spec": model.spec}
        self.store(kinds.MODEL, model.resource.to_json() | given)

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
        if has_seen_all and model.replicas and not spec.rollout.allow_downtime:
            assert left >= 1, "the last replica was stopped"


def _policy(spec):
    return spec.replicas, spec.rollout, spec.suspend
