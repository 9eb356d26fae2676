"""Observes the network around a model: its Service and routes, activators, router and pools."""

import asyncio
import math
import time
from collections.abc import Callable

from npuserve.api.base import Json
from npuserve.api.model import InferenceModel
from npuserve.api.pool import pool_spec_of
from npuserve.controller.activation.activators import Activators
from npuserve.controller.activation.routes import RouteTable
from npuserve.controller.apply import Applier
from npuserve.controller.cache import Cache, Entry
from npuserve.controller.policies import Policies
from npuserve.controller.pools.observer import PoolObserver
from npuserve.controller.routing.routers import Routers
from npuserve.kube_client.client import Client
from npuserve.kube_client.informer import Informer
from npuserve.kube_objects import kinds
from npuserve.kube_objects.kinds import Key, Kind
from npuserve.kube_objects.views import hosting_pool
from npuserve.plan.pools.sleep import with_members
from npuserve.plan.routing.view import RouterView
from npuserve.plan.signals import Activation, Network
from npuserve.render import names
from npuserve.settings import Settings

_DISCOVERY_SECONDS = 5


class NetworkObserver:
    def __init__(
        self,
        client: Client,
        cache: Cache,
        http_routes: Informer,
        settings: Settings,
        notify: Callable[[Key], None],
    ) -> None:
        self._cache, self._http_routes = cache, http_routes
        self._policies = Policies(client, settings.watch_namespaces, notify)
        self.routes = RouteTable(cache)
        self._notify = notify
        self.activators = Activators(client, settings, self.routes, self._notify_with_pools)
        # Every cluster serves all the kinds of a router, and that of the pools' table.
        applier = Applier(client, cache, is_served=lambda _: True)
        self.routers = Routers(applier, cache, self._policies, settings, notify)
        self.pools = PoolObserver(applier, cache, notify)
        self.informers = [self._policies.informer]
        if settings.activator:
            self.informers.append(self.activators.informer)
        self._discovered_at = -math.inf

    def on_change(self, entry: Entry) -> None:
        self.routers.on_change(entry)
        for member in self.pools.on_change(entry):
            self.routes.refresh(member)
            self._notify(member)
        if entry.model and entry.model[1] != names.ROUTER_KEY:
            self.routes.refresh(entry.model)
            if self._cache.resource(entry.model) is None:
                self.activators.forget(entry.model)
                self._policies.forget(entry.model)

    async def observe(self, key: Key, model: InferenceModel) -> Network:
        def child(kind: Kind) -> Json:
            entry = self._cache.get(kind, (key[0], names.service_name(key[1])))
            return entry.body if entry else {}

        if model.spec.expose.http_route and not self._http_routes.has_synced:
            await self._discover_gateway_api()
        spec, status = model.spec.autoscaling, model.status.autoscaling
        may_sleep = (spec and spec.min_replicas == 0) or (status and status.state != "Awake")
        may_sleep = may_sleep or self._has_drowsy_pool(key)
        uses_router = model.spec.wants_router or model.status.routing
        activation, router, policies = Activation(), RouterView(), {}
        if may_sleep or uses_router:
            policies = await self._policies.specs(key)
        else:
            self._policies.forget(key)
        if may_sleep:
            activation = self._activation(key)
        if uses_router:
            router = self.routers.view(key, model.metadata.uid)
        if pool_spec_of(model) and (spec or status):
            members = self._hosted_members(key)
            routed = (each for each in members if "routing" in each.body["status"])
            router = RouterView(queued=sum(self.routers.view(e.key, e.uid).queued for e in routed))
            if may_sleep:
                others = [self._activation(each.key) for each in members]
                activation = with_members(activation, others, self.pools.waiting_members(key))
        return Network(
            activation,
            policies,
            service=child(kinds.SERVICE),
            http_route=child(kinds.HTTP_ROUTE),
            has_gateway_api=self._http_routes.has_synced,
            router=router,
        )

    def _activation(self, key: Key) -> Activation:
        is_routed = any(self._cache.belonging_to(key, kinds.ENDPOINT_SLICE))
        return self.activators.activation(key, is_routed=is_routed)

    def _has_drowsy_pool(self, member: Key) -> bool:
        pools = filter(None, map(self._cache.resource, self.pools.pools_of(member)))
        states = (each.body.get("status", {}).get("autoscaling", {}).get("state") for each in pools)
        return any(state not in (None, "Awake") for state in states)

    def _hosted_members(self, pool: Key) -> list[Entry]:
        """Those whose Services lead to it."""
        members = filter(None, map(self._cache.resource, self.pools.members_of(pool)))
        return [each for each in members if (hosting_pool(each.body) or ("",))[0] == pool[1]]

    def _notify_with_pools(self, key: Key) -> None:
        for each in key, *self.pools.pools_of(key):
            self._notify(each)

    async def _discover_gateway_api(self) -> None:
        """The operator may not watch CRDs, so it asks, and only while a model needs the answer."""
        if time.monotonic() - self._discovered_at > _DISCOVERY_SECONDS:
            self._discovered_at = time.monotonic()
            await self._http_routes.discover()
        # A list that keeps failing must not tie up the workers.
        await asyncio.wait_for(self._http_routes.wait_for_sync(), _DISCOVERY_SECONDS)
