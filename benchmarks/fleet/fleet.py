"""Many models on an API server of their own."""

import contextlib
import json
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from benchmarks.fleet.pods import ready_pod
from hack.common import HackError, progress
from tests.support.api_server import DEPLOYMENTS, MODELS, ApiServer, pinned_model, write_kubeconfig

_PER_NAMESPACE = 100
_ALL_DEPLOYMENTS = "/apis/apps/v1/deployments"
_ALL_MODELS = "/apis/npuserve.io/v1alpha1/inferencemodels"
_UNRELATED: dict[str, dict[str, Any]] = {
    "/api/v1/namespaces/{}/pods": {"spec": {"containers": [{"name": "a", "image": "a"}]}},
    "/api/v1/namespaces/{}/secrets": {"stringData": {"key": "x" * 2000}},
    "/api/v1/namespaces/{}/services": {"spec": {"clusterIP": "None"}},
    "/apis/networking.k8s.io/v1/namespaces/{}/networkpolicies": {"spec": {}},
}


class Fleet:
    def __init__(self, api: ApiServer, size: int) -> None:
        self.api = api
        self.models = [(f"team-{n // _PER_NAMESPACE}", f"model-{n}") for n in range(size)]
        self.kubeconfig: Path = write_kubeconfig(
            api.folder / "operator", api.url, api.operator_token(), api.authority
        )
        for namespace, _ in self.models[::_PER_NAMESPACE]:
            api.create_namespace(namespace)
        # No pod ever starts here, and a missed deadline would cause a status write.
        spec = {"rollout": {"deadline": "24h"}}
        self._create([(MODELS.format(ns), pinned_model(name, **spec)) for ns, name in self.models])

    def add_unrelated_objects(self) -> int:
        objects = [
            (path.format(namespace), body | {"metadata": {"name": f"{name}-{copy}"}})
            for namespace, name in self.models
            for path, body in _UNRELATED.items()
            for copy in "ab"
        ]
        self._create(objects)
        return len(objects)

    def has_every_deployment(self) -> bool:
        page = self.api.call("GET", _ALL_DEPLOYMENTS, limit=1)
        count = len(page["items"]) + page["metadata"].get("remainingItemCount", 0)
        return bool(count == len(self.models))

    def add_ready_pods(self, ip: str) -> None:
        def add(deployment: Any) -> None:
            path = f"/api/v1/namespaces/{deployment['metadata']['namespace']}/pods"
            pod = ready_pod(deployment, ip)
            name = self.api.call("POST", path, pod)["metadata"]["name"]
            self.api.call("PATCH", f"{path}/{name}/status", {"status": pod["status"]})

        with ThreadPoolExecutor(4) as threads:
            list(threads.map(add, self.api.items(_ALL_DEPLOYMENTS)))

    def is_all_ready(self) -> bool:
        models = self.api.items(_ALL_MODELS)
        return all(each.get("status", {}).get("readyReplicas") for each in models)

    def time_edit(self, number: int) -> float:
        """From sending a change of `replicas` until a watch on the Deployment shows it."""
        namespace, name = self.models[number]
        path, query = DEPLOYMENTS.format(namespace), {"labelSelector": f"npuserve.io/model={name}"}
        before = self.api.call("GET", path, **query)
        replicas = before["items"][0]["spec"]["replicas"] + 1
        since = before["metadata"]["resourceVersion"]
        query |= {"watch": "true", "resourceVersion": since, "timeoutSeconds": "60"}
        with self.api.session.get(self.api.url + path, params=query, stream=True) as watch:
            started = time.monotonic()
            change = {"spec": {"replicas": replicas}}
            self.api.call("PATCH", f"{MODELS.format(namespace)}/{name}", change)
            for event in watch.iter_lines(chunk_size=None):
                if json.loads(event)["object"]["spec"]["replicas"] == replicas:
                    return time.monotonic() - started
        raise HackError(f"the edit of {name} never reached its Deployment")

    def _create(self, objects: list[tuple[str, Any]]) -> None:
        with ThreadPoolExecutor(4) as threads:
            list(threads.map(lambda each: self.api.call("POST", *each), objects))


@contextlib.contextmanager
def fleet_of(size: int) -> Iterator[Fleet]:
    progress(f"Creating {size} models")
    with tempfile.TemporaryDirectory() as folder, ApiServer(Path(folder)) as api:
        yield Fleet(api, size)
