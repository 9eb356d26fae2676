"""The objects that span all of a model's revisions."""

from collections.abc import Sequence

from npuserve.api.base import Json
from npuserve.api.model import InferenceModel
from npuserve.render import names
from npuserve.render.child import child
from npuserve.render.ports import target_port
from npuserve_runtime.contract import layout

_PORTS = {"http": layout.HTTP_PORT, "grpc": layout.GRPC_PORT, "metrics": layout.METRICS_PORT}


def service(model: InferenceModel, templates: Sequence[Json] = ()) -> Json:
    """`templates` are those of the pods behind it."""
    # Target ports go by name, since each variant's server may listen somewhere else.
    ports = [
        {"name": name, "port": port, "targetPort": target_port(name, templates), "protocol": "TCP"}
        for name, port in _PORTS.items()
    ]
    spec = {
        "type": model.spec.expose.service_type or "ClusterIP",
        "selector": names.serving_selector(model.metadata.name),
        "ports": ports,
    }
    name = names.service_name(model.metadata.name)
    annotations = model.spec.expose.service_annotations
    return child(model, "v1", "Service", name, {"spec": spec}, annotations=annotations)


def service_url(model: InferenceModel) -> str:
    name = names.service_name(model.metadata.name)
    return f"http://{name}.{model.metadata.namespace}.svc:{layout.HTTP_PORT}"


def disruption_budget(model: InferenceModel, min_available: int) -> Json:
    spec = {
        "selector": {"matchLabels": names.serving_selector(model.metadata.name)},
        "minAvailable": min_available,
        "unhealthyPodEvictionPolicy": "AlwaysAllow",
    }
    name = names.child_name(model.metadata.name, "budget")
    return child(model, "policy/v1", "PodDisruptionBudget", name, {"spec": spec})
