"""The NetworkPolicies of namespaces where a model may sleep, whoever made them.

They are not cached like our own objects, since a cluster may have very many elsewhere.
"""

import asyncio
import logging
from collections.abc import Callable

from npuserve.api.base import Json
from npuserve.controller.cache import Key
from npuserve.kube_client.client import MISHAPS, Client
from npuserve.kube_objects import kinds

_log = logging.getLogger(__name__)

_RECONNECT_SECONDS = 2


class Policies:
    def __init__(self, client: Client, notify: Callable[[Key], None]) -> None:
        self._client, self._notify = client, notify
        self._selectors: dict[str, dict[str, Json]] = {}
        self._askers: dict[str, set[Key]] = {}

    async def pod_selectors(self, model: Key) -> dict[str, Json]:
        """By the policy's name. The model is notified when they may have changed."""
        namespace = model[0]
        askers = self._askers.setdefault(namespace, set())
        askers.add(model)
        if namespace in self._selectors:
            return self._selectors[namespace]
        selectors = {
            body["metadata"]["name"]: body.get("spec", {}).get("podSelector", {})
            async for page in self._client.pages(kinds.NETWORK_POLICY.path(namespace))
            for body in page["items"]
        }
        if self._askers.get(namespace) is askers:
            self._selectors[namespace] = selectors
        return selectors

    async def keep_watching(self, scope: str) -> None:
        """`scope` is a namespace, or empty for all."""
        path = kinds.NETWORK_POLICY.path(scope)
        while True:
            try:
                page = await self._client.request("GET", path, query={"limit": "1"})
                for namespace in [scope] if scope else list(self._askers):
                    self._forget(namespace)
                async for body in self._client.changes(path, page["metadata"]["resourceVersion"]):
                    self._forget(body["metadata"]["namespace"])
            except MISHAPS as error:
                _log.warning("Cannot watch the NetworkPolicies: %r", error)
            await asyncio.sleep(_RECONNECT_SECONDS)

    def _forget(self, namespace: str) -> None:
        self._selectors.pop(namespace, None)
        for model in self._askers.pop(namespace, ()):
            self._notify(model)
