"""Gives the simulated world pools, and checks that each Service leads to its own model."""

from npuserve.api import API_VERSION
from npuserve.api.pool import pool_key, pool_named, read_resource
from npuserve.kube_objects import kinds
from npuserve.render import names
from npuserve_runtime.contract.pool import TABLE_FILE, Table
from tests.support.simulation.controller import NAMESPACE, finished
from tests.support.simulation.model import Model
from tests.support.simulation.pool_pods import PoolPod
from tests.support.simulation.world import World

_KEY = NAMESPACE, names.POOL_TABLE_KEY
# The longest that a node's proxy goes on using a Service's earlier endpoints.
_PROXY_LAG_SECONDS = 2


class PoolWorld(World):
    rounds_per_second = 3

    def __init__(self, *arguments, **options):
        super().__init__(*arguments, **options)
        self.cluster.on_place = self._on_place
        self.pool_pods, self._table_due = {}, None
        # By the model's name: each content that has answered, in order.
        self.answered = {}
        # The models that may go unanswered until they next answer.
        self.excused = set()
        self._leads = {}

    def apply_pool(self, name="p", **changes):
        key = pool_key(name)
        pool = self.models.setdefault(key, Model(key, {"accelerator": {"type": "simulated-npu"}}))
        self.cluster.namespaces[key], pool.spec = NAMESPACE, pool.spec | changes
        before = self.api.objects.get((kinds.POOL, pool.key), {"metadata": {"generation": 0}})
        generation = before["metadata"]["generation"] + 1
        metadata = {"name": name, "namespace": NAMESPACE, "uid": key, "generation": generation}
        body = {"apiVersion": API_VERSION, "kind": "ModelPool", "metadata": metadata}
        pool.resource = read_resource(before | body | {"spec": pool.spec})
        self.store(kinds.POOL, before | body | {"spec": pool.spec})
        self.disturb(pool, lost=0)
        return pool

    def table(self, pool="p"):
        stored = self.api.objects.get((kinds.POOL_TABLE, (NAMESPACE, names.POOL_TABLE)))
        return stored and Table.model_validate_json(stored["data"][TABLE_FILE]).pools.get(pool)

    def answers(self, model):
        """What each pod behind its Service answers with. None stands for a refusal."""
        lead = self._lead(model)
        return [self._answer(model, *endpoint) for endpoint in self._endpoints(lead)]

    def lose_pod(self, pod):
        self.disturb(self.models[pod.model], lost=1)
        self.cluster.pods.remove(pod)
        self.cluster.retry_waiting_pods()
        self.excused |= self.models.keys()

    def restart_controller(self):
        super().restart_controller()
        self._controller.queue.add(_KEY[1])

    def _on_place(self, pod):
        if pool_named(pod.model):
            # Its members decide when it is ready.
            pod.content = "a pool hangs"
            pod.set(ip=pod.view.uid)
            self.pool_pods[pod] = PoolPod(self.cluster, pod)

    def _step(self):
        is_busy = super()._step()
        is_busy |= self._reconcile_table()
        reports = self._controller.pools.reports
        for pod, running in list(self.pool_pods.items()):
            if pod not in self.cluster.pods:
                del self.pool_pods[pod]
            elif not pod.view.deletion_timestamp:
                is_busy |= running.run(self.table(pool_named(pod.model)))
            report = running.report() if pod in self.pool_pods else None
            reports.take((NAMESPACE, pod.model), pod.view.uid, report)
        for model in self.models.values():
            if not pool_named(model.name):
                self._check_service(model)
        return is_busy or bool(self._controller.queue or self._table_due)

    def _reconcile_table(self):
        is_due = self._table_due and self._table_due <= self.cluster.now
        if not (is_due or _KEY[1] in self._controller.queue):
            return False
        self._controller.queue.discard(_KEY[1])
        delay = finished(self._controller.pools.tables.reconcile(_KEY))
        self._table_due = delay and self.cluster.after(delay)
        writes, is_killed = self._take_writes()
        for kind, key, body in writes:
            if kind is not kinds.POD:
                self.api.objects[kind, key] = body
            # A kubelet may hear of the pod before it hears of the table.
            elif not self.is_unreliable or self.random.random() < 0.7:
                for running in self.pool_pods.values():
                    if running.pod.view.name == key[1]:
                        running.reads_at = self.cluster.now
        if is_killed:
            self.restart_controller()
        return bool(writes) or is_killed

    def _lead(self, model):
        service = model.children.get(("Service", model.name))
        if service is None:
            return None
        owner = service["spec"]["selector"][names.MODEL].replace("pool_", "pool/")
        return owner, service["spec"]["ports"][0]["targetPort"]

    def _endpoints(self, lead):
        return [(pod, lead[1]) for pod in self.cluster.serving(lead[0])] if lead else []

    def _answer(self, model, pod, port):
        if pod.model == model.name:
            return pod.content
        uid, content = self.pool_pods[pod].answer(port) or (model.name, None)
        assert uid == model.name, f"the Service of {model.name} leads to {uid}"
        return content

    def _check_service(self, model):
        now, name, answers = self.cluster.now, model.name, self.answers(model)
        seen = self.answered.setdefault(name, [])
        seen += [each for each in dict.fromkeys(answers) if each and each not in seen]
        lag = self.cluster.after(-_PROXY_LAG_SECONDS)
        leads = {lead: at for lead, at in self._leads.get(name, {}).items() if at >= lag}
        is_whole = bool(answers) and all(answers)
        if not seen or name in self.excused or not model.holds("Available"):
            assert name in self.excused or not model.status.rollout.last_good, model.message
            if is_whole and model.disturbed_at != now and self._has_seen_all():
                self.excused.discard(name)
            self._leads[name] = {}
            return
        assert is_whole, f"{name} answers {answers}: {model.message}"
        endpoints = self._endpoints(self._lead(model))
        self._leads[name] = leads | dict.fromkeys(endpoints, now)
        for pod, port in leads:
            assert pod in self.cluster.pods, f"a pod of {name} ended too soon"
            assert self._answer(model, pod, port), f"the pool let go of {name} too soon"

    def _has_seen_all(self):
        disturbed = (each.disturbed_at for each in self.models.values())
        return all(at is None or at < self.cluster.after(-10) for at in disturbed)

    def _check_stop(self, pod):
        """A model's own last pod stops when it moves into a pool, so its Service is checked."""
        if pool_named(pod.model):
            super()._check_stop(pod)
