"""The NetworkPolicies of namespaces where a model may sleep or is routed, whoever made them.

A cluster may have very many elsewhere, so their informer's store keeps no others.
"""

from collections.abc import Callable
from dataclasses import dataclass, field

from npuserve.api.base import Json
from npuserve.controller.cache import Cache, Entry
from npuserve.kube_client.client import Client
from npuserve.kube_client.informer import Informer
from npuserve.kube_objects.kinds import NETWORK_POLICY, Key, Kind

_KEPT_METADATA = ("namespace", "name", "uid", "resourceVersion")


@dataclass
class _Namespace:
    policies: Cache
    # Those that have asked for its policies.
    models: set[Key] = field(default_factory=set)
    is_listed: bool = False


class Policies:
    def __init__(self, client: Client, watched: list[str], notify: Callable[[Key], None]) -> None:
        self._notify = notify
        self._namespaces: dict[str, _Namespace] = {}
        self.informer = Informer(
            client,
            NETWORK_POLICY,
            self,
            watched,
            is_essential=False,
            stored_namespaces=self._namespaces,
        )

    async def specs(self, model: Key) -> dict[str, Json]:
        """By the policy's name. The model is notified when they change."""
        namespace = self._namespaces.setdefault(model[0], _Namespace(Cache(self._on_change)))
        namespace.models.add(model)
        if not namespace.is_listed:
            await self.informer.list(model[0])
            namespace.is_listed = True
        return {each.key[1]: each.body["spec"] for each in namespace.policies.all(NETWORK_POLICY)}

    def forget(self, model: Key) -> None:
        if namespace := self._namespaces.get(model[0]):
            namespace.models.discard(model)
            if not namespace.models:
                del self._namespaces[model[0]]

    def _on_change(self, entry: Entry) -> None:
        for model in self._namespaces[entry.key[0]].models:
            self._notify(model)

    def put(self, kind: Kind, body: Json) -> bool:
        if namespace := self._namespaces.get(body["metadata"]["namespace"]):
            metadata = {name: body["metadata"][name] for name in _KEPT_METADATA}
            namespace.policies.put(kind, {"metadata": metadata, "spec": body.get("spec", {})})
        # What is new to this store may be old to the watch: it showed it before anyone asked.
        return False

    def remove(self, kind: Kind, key: Key, uid: str, version: float) -> None:
        if namespace := self._namespaces.get(key[0]):
            namespace.policies.remove(kind, key, uid, version)

    def uids(self, kind: Kind, namespace: str) -> dict[Key, str]:
        stored = self._namespaces.get(namespace)
        return stored.policies.uids(kind, namespace) if stored else {}
