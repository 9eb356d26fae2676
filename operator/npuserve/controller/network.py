"""Observes the network around a model: the activators, its namespace's policies, its ways in."""

import math
import time
from collections.abc import Callable

from npuserve.api.base import Json
from npuserve.api.model import InferenceModel
from npuserve.controller.activation.activators import Activators
from npuserve.controller.activation.policies import Policies
from npuserve.controller.activation.routes import RouteTable
from npuserve.controller.cache import Cache, Entry, Key
from npuserve.kube_client.client import Client
from npuserve.kube_client.watch import until_first_ends
from npuserve.kube_objects import kinds
from npuserve.kube_objects.kinds import Kind
from npuserve.plan.signals import Activation, Network
from npuserve.render import names
from npuserve.settings import Settings

_DISCOVERY_SECONDS = 5


class NetworkObserver:
    def __init__(
        self, client: Client, cache: Cache, settings: Settings, notify: Callable[[Key], None]
    ) -> None:
        self._client, self._cache, self._settings = client, cache, settings
        self._policies = Policies(client, notify)
        self.routes = RouteTable(cache)
        self._activators = Activators(client, settings, self.routes, notify)
        self._served: set[Kind] = set()
        self._watches_http_routes = False
        self._discovered_at = -math.inf

    async def start(self, served: set[Kind]) -> None:
        """Once the cache is full. An API that is installed later is added to `served`."""
        self._served, self._watches_http_routes = served, kinds.HTTP_ROUTE in served
        self.routes.start()
        await self._activators.find()

    async def keep_following(self) -> None:
        scopes = self._settings.watch_namespaces or [""]
        await until_first_ends(
            self._activators.keep_following(), *map(self._policies.keep_watching, scopes)
        )

    def on_change(self, entry: Entry) -> None:
        if entry.model:
            self.routes.refresh(entry.model)
            if self._cache.get(kinds.MODEL, entry.model) is None:
                self._activators.forget(entry.model)

    async def observe(self, key: Key, model: InferenceModel) -> Network:
        child = key[0], names.service_name(key[1])
        http_route = await self._http_route(child) if model.spec.expose.http_route else {}
        service = self._cache.get(kinds.SERVICE, child)
        policy, notes = model.spec.autoscaling, model.status.autoscaling
        activation, policies = Activation(), {}
        if (policy and policy.min_replicas == 0) or (notes and notes.state != "Awake"):
            is_routed = any(self._cache.belonging_to(key, kinds.ENDPOINT_SLICE))
            activation = self._activators.activation(key, is_routed=is_routed)
            policies = await self._policies.pod_selectors(key)
        return Network(
            activation,
            policies,
            service=service.body if service else {},
            http_route=http_route,
            has_gateway_api=kinds.HTTP_ROUTE in self._served,
        )

    async def _http_route(self, key: Key) -> Json:
        kind = kinds.HTTP_ROUTE
        entry = self._cache.get(kind, key)
        if self._watches_http_routes:
            return entry.body if entry else {}
        if time.monotonic() - self._discovered_at > _DISCOVERY_SECONDS:
            self._discovered_at = time.monotonic()
            if kind.is_listed_in(await self._client.get(kind.group_path) or {}):
                self._served.add(kind)
            else:
                self._served.discard(kind)
        body = await self._client.get(kind.path(*key)) if kind in self._served else None
        if entry and body is None:
            self._cache.remove(kind, key, entry.uid, math.inf)
        return body or {}
