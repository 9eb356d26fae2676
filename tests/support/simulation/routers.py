"""Gives the simulated world a router, and checks that no Service leads nowhere."""

import itertools
from dataclasses import dataclass, replace

from npuserve.controller.cache import Entry
from npuserve.controller.routing.routers import Routers
from npuserve.kube_objects import kinds
from npuserve.plan.observed import Pod
from npuserve.render import names
from npuserve.render.route import pods_host
from npuserve.render.router import TABLE_FILE
from npuserve.router.messages import Report, RouteReport, Table
from tests.support.simulation.controller import NAMESPACE, Controller, finished
from tests.support.simulation.world import World

KEY = NAMESPACE, names.ROUTER_KEY
_START_SECONDS = 4
# A stopping router serves this long, and then asks its callers to reconnect.
_PRE_STOP_SECONDS = 5
# The longest that a node's proxy goes on using a Service's earlier endpoints.
_PROXY_LAG_SECONDS = 2


@dataclass
class RouterPod:
    view: Pod
    table: Table | None = None


class RoutedController(Controller):
    def __init__(self, world):
        self.routers, self._changes = None, []
        super().__init__(world)
        self.routers = Routers(
            self.applier, self.cache, self, self.settings, self.notify, lambda: world.cluster.now
        )
        # The world hands over the reports.
        self.routers.reports.watch = lambda entry, exists: None
        for entry in self._changes:
            self.routers.on_change(entry)

    async def observe(self, key, model):
        network = await super().observe(key, model)
        if not (model.spec.wants_router or model.status.routing):
            return network
        view = self.routers.view(key, model.metadata.uid)
        return replace(network, router=view, policies=await self.specs(key))

    async def specs(self, key):
        return self._world.policy_specs()

    def forget(self, key):
        pass

    def _on_change(self, entry):
        super()._on_change(entry)
        self.routers.on_change(entry) if self.routers else self._changes.append(entry)


class RoutedWorld(World):
    def __init__(self, *arguments, **options):
        super().__init__(*arguments, **options)
        self.router_pods, self.routers_can_start = [], True
        self.foreign_policies = {}
        # By the model's name: callers' connections that stay open, and requests that wait.
        self.connections, self.queued = {}, {}
        self._serial, self._leads, self._routers_lost_at = itertools.count(), {}, None
        self.restart_controller()

    def router_object(self, kind):
        return self.api.objects.get((kinds.CHILDREN[kind], (NAMESPACE, names.ROUTER)))

    @property
    def table(self):
        stored = self.router_object("ConfigMap")
        return stored and Table.model_validate_json(stored["data"][TABLE_FILE])

    def route(self, model):
        routes = self.table.routes if self.table else []
        return next((route for route in routes if route.name == model.name), None)

    def router_port(self, model):
        """Where its Service leads, unless that is to the pods."""
        service = model.children.get(("Service", model.name))
        if service and service["spec"]["selector"] == names.ROUTER_SELECTOR:
            return service["spec"]["ports"][0]["targetPort"]
        return None

    def policy_specs(self):
        stored = self.api.objects.items()
        ours = {key[1]: body["spec"] for (k, key), body in stored if k is kinds.NETWORK_POLICY}
        return ours | self.foreign_policies

    def set_policies(self, **policies):
        self.foreign_policies = policies
        self._controller.queue.update([*self.models, KEY[1]])

    def replace_a_router(self):
        """As a drain does, within the disruption budget."""
        if len(ready := self._ready_routers()) > 1:
            self._stop(self.random.choice(ready))

    def lose_routers(self):
        self.router_pods, self._routers_lost_at = [], self.cluster.now

    def restart_controller(self):
        self._controller = RoutedController(self)
        self._controller.see_pods(self._seen_pods)
        self._controller.queue.add(KEY[1])

    def _step(self):
        self._show_routers()
        is_busy = super()._step()
        is_busy |= self._reconcile_router()
        is_busy |= self._run_routers()
        self._show_routers()
        self._check_services()
        return is_busy or bool(self._controller.queue & {KEY[1], *self.models})

    def _reconcile_router(self):
        if KEY[1] not in self._controller.queue:
            return False
        self._controller.queue.remove(KEY[1])
        finished(self._controller.routers.reconcile(KEY))
        writes, is_killed = self._take_writes()
        for kind, key, body in writes:
            before = self.api.objects.pop((kind, key), None)
            if body:
                self.api.objects[kind, key] = body
            if before and body and kind is kinds.DEPLOYMENT:
                assert before["spec"] == body["spec"], "a model's change restarted the routers"
        if is_killed:
            self.restart_controller()
        return bool(writes) or is_killed

    def _run_routers(self):
        """Returns whether any of them is about to change."""
        now, deployment = self.cluster.now, self.router_object("Deployment")
        wanted = deployment["spec"]["replicas"] if deployment else 0
        live = [pod for pod in self.router_pods if not pod.view.deletion_timestamp]
        for pod in live[wanted:]:
            self._stop(pod)
        for _ in range(wanted - len(live) if self.routers_can_start else 0):
            uid = f"router-{next(self._serial)}"
            self.router_pods.append(RouterPod(Pod(uid, uid, now, "", node="cpu", ip=uid)))
        self.router_pods = [
            pod for pod in self.router_pods if (pod.view.deletion_timestamp or now) >= now
        ]
        table = self.table if self.router_pods else None
        for pod in self.router_pods:
            if not (
                pod.view.ready_since or pod.view.created_at > self.cluster.after(-_START_SECONDS)
            ):
                pod.view, pod.table = replace(pod.view, ready_since=now), table
            elif pod.view.ready_since and table and self.random.random() < 0.7:
                pod.table = table
        return any(pod.view.deletion_timestamp or pod.table != table for pod in self.router_pods)

    def _stop(self, pod):
        pod.view = replace(pod.view, deletion_timestamp=self.cluster.after(_PRE_STOP_SECONDS))

    def _ready_routers(self):
        return [p for p in self.router_pods if p.view.ready_since and not p.view.deletion_timestamp]

    def _show_routers(self):
        cache, reports = self._controller.cache, self._controller.routers.reports
        seen = {pod.uid: pod for pod in cache.pods_of(KEY)}
        for pod in self.router_pods:
            uid = pod.view.uid
            if seen.pop(uid, None) != pod.view:
                key, version = (NAMESPACE, uid), next(self.api.versions)
                cache.put_entry(Entry(kinds.POD, key, uid, version, KEY, None, {}, pod.view))
            reports.take(KEY, uid, self._report(pod.table) if pod.table else None)
        for uid in seen:
            reports.take(KEY, uid, None)
            cache.remove(kinds.POD, (NAMESPACE, uid), uid, next(self.api.versions))

    def _report(self, table):
        def replicas(route):
            hosts = {group.host for group in route.groups}
            pods = self.cluster.serving(route.name)
            return sum(pods_host(NAMESPACE, pod.view.parent) in hosts for pod in pods)

        return Report(
            routes={
                route.port: RouteReport(
                    uid=route.uid,
                    replicas=replicas(route),
                    queued=self.queued.get(route.name, 0),
                    connections=self.connections.get(route.name, 0),
                )
                for route in table.routes
            }
        )

    def _check_services(self):
        now, lag = self.cluster.now, self.cluster.after(-_PROXY_LAG_SECONDS)
        for model in self.models.values():
            if port := self.router_port(model):
                self._leads[model.name, port] = now
        self._leads = {lead: at for lead, at in self._leads.items() if at >= lag}
        # The operator needs a moment, and may be killed, before it takes a Service back.
        if self._routers_lost_at and self._routers_lost_at > self.cluster.after(-10):
            return
        serving = [pod for pod in self.router_pods if pod.view.ready_since]
        for name, port in self._leads:
            assert serving or self.foreign_policies, f"the Service of {name} leads to no router"
            for pod in serving:
                owners = {route.port: route.name for route in pod.table.routes}
                assert owners.get(port) == name or self.foreign_policies, f"{name} lost its port"
