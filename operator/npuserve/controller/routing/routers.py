"""Reconciles each namespace's router, and tells the models' plans how it stands."""

import contextlib
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime

from pydantic import ValidationError

from npuserve.controller.apply import Applier, WriteLog, retrying_conflicts
from npuserve.controller.cache import Cache, Entry
from npuserve.controller.policies import Policies
from npuserve.controller.reports import Reports
from npuserve.controller.routing.tables import Tables
from npuserve.kube_objects import kinds
from npuserve.kube_objects.kinds import Key
from npuserve.kube_objects.views import deployment_view
from npuserve.plan.conditions import Cause
from npuserve.plan.observed import Pod
from npuserve.plan.routing.router import ObservedRouter, RouterPlan, plan_router
from npuserve.plan.routing.view import RouterView
from npuserve.render import names
from npuserve.render.router import REQUEST_ANNOTATION, RouteRequest
from npuserve.router.messages import ADMIN_PORT, REPORT_PATH, Report, RouteReport
from npuserve.settings import Settings
from npuserve_runtime.contract.failure import Reason


@dataclass
class _Namespace:
    # The name of each model that has a direct Service, by its uid.
    models: dict[str, str] = field(default_factory=dict)
    plan: RouterPlan = field(default_factory=RouterPlan)
    writes: WriteLog = field(default_factory=WriteLog)
    # By the uid of each ready router that has no report.
    unreadable_since: dict[str, datetime] = field(default_factory=dict)


@dataclass
class Routers:
    applier: Applier
    cache: Cache
    policies: Policies
    settings: Settings
    notify: Callable[[Key], None]
    now: Callable[[], datetime] = lambda: datetime.now(UTC)

    def __post_init__(self) -> None:
        self.tables = Tables(self.cache)
        self.reports = Reports(Report, ADMIN_PORT, REPORT_PATH, self._on_report)
        self._namespaces: dict[str, _Namespace] = {}

    def on_change(self, entry: Entry) -> None:
        if entry.model is None:
            return
        namespace, name = entry.model
        self.tables.on_change(entry)
        if name == names.ROUTER_KEY:
            if entry.kind is kinds.POD:
                self.reports.watch(entry, exists=self.cache.get(kinds.POD, entry.key) is entry)
            if entry.kind in (kinds.POD, kinds.ROUTER_TABLE, kinds.DEPLOYMENT):
                self._notify_models(namespace)
        elif entry.kind is kinds.SERVICE and entry.key[1] == names.direct_service_name(name):
            state = self._namespaces.setdefault(namespace, _Namespace())
            state.models[entry.owner_uid or ""] = name
            self.notify((namespace, names.ROUTER_KEY))
        elif entry.kind is kinds.MODEL and namespace in self._namespaces:
            # The watch may show a model after its Service, or its deletion before.
            self.notify((namespace, names.ROUTER_KEY))

    async def reconcile(self, key: Key) -> float | None:
        return await retrying_conflicts(self._reconcile(key))

    async def _reconcile(self, key: Key) -> float | None:
        namespace = key[0]
        state = self._namespaces.setdefault(namespace, _Namespace())
        policies = await self.policies.specs(key)
        requests = self._requests(namespace, state)
        observed = ObservedRouter(namespace, requests, self.tables.of(namespace), policies)
        before = state.plan.refusals, state.plan.why_unshared, state.writes.refusal
        state.plan = plan = plan_router(observed, self.settings, self.now())
        try:
            # A port must not be served before its policy is in place, so these go one by one.
            for desired in plan.objects:
                await self.applier.ensure([desired], state.writes)
                if ("NetworkPolicy", names.ROUTER) in state.writes.refused:
                    break
            await self.applier.prune(key, None, plan.objects, state.writes)
        finally:
            if before != (plan.refusals, plan.why_unshared, state.writes.refusal):
                self._notify_models(namespace)
        if not state.models:
            del self._namespaces[namespace]
            self.policies.forget(key)
        return state.writes.retry_in

    def _requests(self, namespace: str, state: _Namespace) -> list[RouteRequest]:
        requests = []
        for uid, name in list(state.models.items()):
            model = self.cache.get(kinds.MODEL, (namespace, name))
            service = self.cache.get(kinds.SERVICE, (namespace, names.direct_service_name(name)))
            if not (service and service.owner_uid == uid):
                del state.models[uid]
            elif model and model.uid == uid and "deletionTimestamp" not in model.body["metadata"]:
                text = service.body["metadata"]["annotations"].get(REQUEST_ANNOTATION, "")
                # The model's own reconcile mends an annotation that someone has spoilt.
                with contextlib.suppress(ValidationError):
                    request = RouteRequest.model_validate_json(text)
                    own = {
                        "name": name,
                        "uid": uid,
                        "service_ip": service.body["spec"].get("clusterIP", ""),
                    }
                    route = request.route.model_copy(update=own)
                    requests.append(request.model_copy(update={"route": route}))
        return requests

    def view(self, key: Key, uid: str) -> RouterView:
        namespace = key[0]
        state, table = self._namespaces.get(namespace, _Namespace()), self.tables.of(namespace)
        pods = [
            pod for pod in self.cache.pods_of((namespace, names.ROUTER_KEY)) if not pod.has_ended
        ]
        ready = [pod for pod in pods if pod.ready_since and not pod.deletion_timestamp]
        state.unreadable_since = {
            pod.uid: state.unreadable_since.get(pod.uid) or self.now()
            for pod in ready
            if self.reports.of(pod.uid) is None
        }
        refusal = state.plan.refusals.get(uid)
        view = RouterView(
            refusal=refusal or state.writes.refusal,
            why_unshared=state.plan.why_unshared.get(uid),
            ready_routers=len(ready),
            fault=self._fault(namespace, pods),
            unreadable_since=min(state.unreadable_since.values(), default=None),
        )
        route = next((each for each in table.routes if each.uid == uid), None) if table else None
        if route is None or refusal:
            return view
        reports = {pod.uid: report for pod in pods if (report := self.reports.of(pod.uid))}
        ours = {
            pod_uid: found
            for pod_uid, report in reports.items()
            if (found := report.routes.get(route.port)) and found.uid == uid
        }
        is_listening = bool(ready) and all(pod.uid in ours for pod in ready)
        is_unknown = any(pod.ip and pod.uid not in reports for pod in pods)
        return replace(
            view,
            port=route.port,
            is_listening=is_listening,
            has_replicas=is_listening and all(ours[pod.uid].replicas for pod in ready),
            queued=sum(each.queued for each in ours.values()),
            is_in_use=is_unknown or any(each.connections for each in ours.values()),
        )

    def _fault(self, namespace: str, pods: list[Pod]) -> Cause | None:
        entry = self.cache.get(kinds.DEPLOYMENT, (namespace, names.ROUTER))
        if entry and (refusal := deployment_view(entry.body).pod_refusal):
            return Cause(Reason.PODS_REFUSED, refusal)
        waiting = (Cause(Reason.UNSCHEDULABLE, p.unschedulable) for p in pods if p.unschedulable)
        return next((pod.fault for pod in pods if pod.fault), next(waiting, None))

    def _on_report(self, router: Key, before: Report | None, after: Report | None) -> None:
        earlier, latest = (
            {_gist(port, route) for port, route in each.routes.items()} if each else set()
            for each in (before, after)
        )
        for uid, *_ in earlier ^ latest:
            self._notify_model(router[0], uid)

    def _notify_model(self, namespace: str, uid: str) -> None:
        if (state := self._namespaces.get(namespace)) and uid in state.models:
            self.notify((namespace, state.models[uid]))

    def _notify_models(self, namespace: str) -> None:
        for uid in self._namespaces.get(namespace, _Namespace()).models:
            self._notify_model(namespace, uid)


def _gist(port: int, route: RouteReport) -> tuple[str, int, bool, bool]:
    """Without the queue, which an autoscaled model's plan reads in its own time."""
    return route.uid, port, route.replicas > 0, route.connections > 0
