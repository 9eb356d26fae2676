"""The API server, as the controller's client sees it."""

import itertools

from npuserve.api.pool import pool_key
from npuserve.kube_objects import kinds

_BY_PLURAL = {(kind.plural, kind.only_name): kind for kind in kinds.WATCHED}


class SimulatedApi:
    def __init__(self, cluster):
        self._cluster = cluster
        # By kind and key.
        self.objects = {}
        # What the controller has written and the world has not yet stored, in order: a kind, a key,
        # and the body, or None for a deletion. The world may drop the rest after any of them.
        self.writes = []
        # The Events that the controller posted, and the text of others' warnings by object uid.
        self.events, self.warnings = [], {}
        # What reading a pod's log gives, or raises.
        self.log = ""
        # What the last deletion of each object asked for.
        self.grace_seconds = {}
        self.versions = itertools.count(2)

    def next_version_of(self, body):
        version = str(next(self.versions))
        created = {"uid": f"uid-{version}", "creationTimestamp": self._cluster.now.isoformat()}
        return body | {"metadata": created | body["metadata"] | {"resourceVersion": version}}

    async def apply(self, path, body):
        where, body = _located(path), self.next_version_of(body)
        if known := self.objects.get(where):
            body["metadata"]["creationTimestamp"] = known["metadata"]["creationTimestamp"]
            body |= {"status": known["status"]} if "status" in known else {}
        return self._write(where, body)

    async def patch(self, path, resource_version, values):
        where = _located(path.removesuffix("/status"))
        model = self.objects[where]
        assert resource_version == model["metadata"]["resourceVersion"]
        return self._write(where, self.next_version_of(model | {"status": values["/status"]}))

    async def request(self, method, path, body=None, *, query=None, content_type=None):
        if method == "PATCH":
            return self._write(_located(path), body)
        if method == "DELETE":
            self.grace_seconds[_located(path)] = body.get("gracePeriodSeconds")
            return self._write(_located(path), None)
        assert path.endswith("/events")
        if method == "POST":
            return self.events.append(body)
        selector = query["fieldSelector"].split(",")
        found = (
            text for uid, text in self.warnings.items() if f"involvedObject.uid={uid}" in selector
        )
        return {"items": [{"message": text} for text in found]}

    async def text(self, path, query, *, seconds):
        pod = next(pod for pod in self._cluster.pods if path.endswith(f"/{pod.view.name}/log"))
        assert pod.serves, "the log is read after its pod was stopped"
        if isinstance(self.log, Exception):
            raise self.log
        return self.log or f"{pod.content} says goodbye\n"

    def _write(self, where, body):
        self.writes.append((*where, body))
        return body


def _located(path):
    namespace, plural, name = path.split("/")[-3:]
    kind = _BY_PLURAL.get((plural, name)) or _BY_PLURAL[plural, None]
    return kind, (namespace, pool_key(name) if kind is kinds.POOL else name)
