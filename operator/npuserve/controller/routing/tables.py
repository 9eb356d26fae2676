"""The table that each namespace's routers follow: their ConfigMap's, with the ready pods."""

import contextlib

from aiohttp import web
from pydantic import ValidationError

from npuserve.api.pool import pool_key
from npuserve.controller.cache import Cache, Entry
from npuserve.feed import Feed
from npuserve.kube_objects import kinds
from npuserve.kube_objects.views import pools_named_in
from npuserve.render import names
from npuserve.render.route import pods_host
from npuserve.render.router import TABLE_FILE
from npuserve.router.messages import Table


class Tables:
    def __init__(self, cache: Cache) -> None:
        self._cache = cache
        # Both by namespace.
        self._tables: dict[str, Table] = {}
        self._feeds: dict[str, Feed] = {}
        # A standby has no pods in its cache, and its tables would empty every rotation.
        self.is_complete = False

    def of(self, namespace: str) -> Table | None:
        """The last one that was stored, for as long as a router may follow it."""
        return self._tables.get(namespace)

    def on_change(self, entry: Entry) -> None:
        namespace = entry.key[0]
        stored = self._cache.get(kinds.ROUTER_TABLE, (namespace, names.ROUTER))
        if stored and entry.kind is kinds.ROUTER_TABLE:
            with contextlib.suppress(ValidationError, KeyError):
                self._tables[namespace] = Table.model_validate_json(stored.body["data"][TABLE_FILE])
        elif not (stored or self._cache.pods_of((namespace, names.ROUTER_KEY))):
            self._tables.pop(namespace, None)
            self._feeds.pop(namespace, None)
        if entry.kind in (kinds.ROUTER_TABLE, kinds.POD) and namespace in self._feeds:
            self._feeds[namespace].announce_change()

    async def serve(self, request: web.Request) -> web.StreamResponse:
        namespace = request.match_info["namespace"]
        if not (self.is_complete and namespace in self._tables):
            return web.Response(status=503)
        feed = self._feeds.setdefault(namespace, Feed(lambda: self.with_pods(namespace)))
        return await feed.serve(request)

    def with_pods(self, namespace: str) -> Table:
        """From the pods themselves. A tenant can write any address into an EndpointSlice."""
        table = self._tables[namespace]
        pods: dict[str, list[str]] = {}
        owners = {route.name for route in table.routes}
        models = filter(None, (self._cache.resource((namespace, name)) for name in owners))
        owners = owners | {pool_key(pool) for each in models for pool in pools_named_in(each.body)}
        for owner in sorted(owners):
            for pod in self._cache.pods_of((namespace, owner)):
                if pod.ip and pod.is_in_rotation:
                    pods.setdefault(pods_host(namespace, pod.parent), []).append(pod.ip)
        return table.model_copy(update={"pods": {host: sorted(ips) for host, ips in pods.items()}})
