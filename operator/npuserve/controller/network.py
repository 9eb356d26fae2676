"""Observes the network around a model: its Service and HTTPRoute, the activators, the policies."""

import asyncio
import math
import time
from collections.abc import Callable

from npuserve.api.base import Json
from npuserve.api.model import InferenceModel
from npuserve.controller.activation.activators import Activators
from npuserve.controller.activation.policies import Policies
from npuserve.controller.activation.routes import RouteTable
from npuserve.controller.cache import Cache, Entry
from npuserve.kube_client.client import Client
from npuserve.kube_client.informer import Informer
from npuserve.kube_objects import kinds
from npuserve.kube_objects.kinds import Key, Kind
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
        self.activators = Activators(client, settings, self.routes, notify)
        self.informers = [self._policies.informer]
        if settings.activator:
            self.informers.append(self.activators.informer)
        self._discovered_at = -math.inf

    def on_change(self, entry: Entry) -> None:
        if entry.model:
            self.routes.refresh(entry.model)
            if self._cache.get(kinds.MODEL, entry.model) is None:
                self.activators.forget(entry.model)
                self._policies.forget(entry.model)

    async def observe(self, key: Key, model: InferenceModel) -> Network:
        def child(kind: Kind) -> Json:
            entry = self._cache.get(kind, (key[0], names.service_name(key[1])))
            return entry.body if entry else {}

        if model.spec.expose.http_route and not self._http_routes.has_synced:
            await self._discover_gateway_api()
        spec, status = model.spec.autoscaling, model.status.autoscaling
        activation, policies = Activation(), {}
        if (spec and spec.min_replicas == 0) or (status and status.state != "Awake"):
            is_routed = any(self._cache.belonging_to(key, kinds.ENDPOINT_SLICE))
            activation = self.activators.activation(key, is_routed=is_routed)
            policies = await self._policies.pod_selectors(key)
        else:
            self._policies.forget(key)
        return Network(
            activation,
            policies,
            service=child(kinds.SERVICE),
            http_route=child(kinds.HTTP_ROUTE),
            has_gateway_api=self._http_routes.has_synced,
        )

    async def _discover_gateway_api(self) -> None:
        """The operator may not watch CRDs, so it asks, and only while a model needs the answer."""
        if time.monotonic() - self._discovered_at > _DISCOVERY_SECONDS:
            self._discovered_at = time.monotonic()
            await self._http_routes.discover()
        # A list that keeps failing must not tie up the workers.
        await asyncio.wait_for(self._http_routes.wait_for_sync(), _DISCOVERY_SECONDS)
