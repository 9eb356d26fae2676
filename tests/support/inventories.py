"""Nodes and pods as the API server lists them, for the reports that count cards."""

from types import SimpleNamespace

from npuserve.api.artifact import ResolvedArtifact
from npuserve.api.model import InferenceModel
from npuserve.cli.manifests.rendering import PLACEHOLDER_DIGEST, placeholder_settings
from npuserve.render.revision import render_revision
from npuserve.render.variants import variants_of
from npuserve.render.workload import workload_objects

_LONG_AGO = "2026-01-01T00:00:00Z"
ATOM = "rebellions.ai/ATOM"


def node(name, cards, *, healthy=None, labels=None, resource=ATOM, **spec):
    return {
        "metadata": {"name": name, "labels": labels or {}},
        "spec": spec,
        "status": {
            "capacity": {"cpu": "4", resource: str(cards)},
            "allocatable": {"cpu": "4", resource: str(cards if healthy is None else healthy)},
            "conditions": [{"type": "Ready", "status": "True"}],
        },
    }


def container(cards, resource=ATOM, **fields):
    return {"resources": {"limits": {resource: str(cards)}}, **fields}


def pod(model, node_name, cards=1, *, phase="Running", resource=ATOM, **spec):
    """`model` is NAMESPACE/NAME. With `pod:` before it, the pod belongs to no model."""
    namespace, name = model.removeprefix("pod:").split("/")
    annotations = {} if model.startswith("pod:") else {"npuserve.io/model": name}
    return {
        "metadata": {"name": name, "namespace": namespace, "uid": name, "annotations": annotations},
        "spec": {"nodeName": node_name, "containers": [container(cards, resource)], **spec},
        "status": {"phase": phase},
    }


def running_model(key, nodes, *, count=1, priority=0, cards=None, spare=0):
    """NAMESPACE/NAME with its Deployment, and a ready pod NAME-0, NAME-1... on each node."""
    namespace, name = key.split("/")
    metadata = {"name": name, "namespace": namespace, "uid": name, "generation": 1}
    spec = {"artifact": {"uri": "s3://b/m/"}, "accelerator": {"type": "rbln-atom", "count": count}}
    if "idleSince" in (cards or {}):
        spec["autoscaling"] = {"minReplicas": 0, "maxReplicas": 1, "yieldAfter": "30s"}
    body = {
        "apiVersion": "npuserve.io/v1alpha1",
        "kind": "InferenceModel",
        "metadata": metadata | {"creationTimestamp": _LONG_AGO},
        "spec": spec,
        "status": {"cards": cards or {}},
    }
    model, resolved = InferenceModel.from_json(body), [ResolvedArtifact(PLACEHOLDER_DIGEST)]
    revision = render_revision(variants_of(model, {}), resolved, None, placeholder_settings({}))
    (deployment,) = workload_objects(model, revision.preferred, len(nodes))
    if spare:
        body["status"]["cards"] = {"spareReplicas": {revision.preferred.name: spare}}
    template = deployment["spec"]["template"]
    ready = {"type": "Ready", "status": "True", "lastTransitionTime": _LONG_AGO}
    pods = [
        {
            "metadata": body["metadata"]
            | template["metadata"]
            | dict.fromkeys(("name", "uid"), f"{name}-{number}"),
            "spec": template["spec"] | {"nodeName": node_name, "priority": priority},
            "status": {"phase": "Running", "conditions": [ready]},
        }
        for number, node_name in enumerate(nodes)
    ]
    return SimpleNamespace(body=body, deployment=deployment, pods=pods)
