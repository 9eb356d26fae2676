"""A routed model's own objects, through which the router finds and reaches its pods."""

import json
from collections.abc import Sequence

from npuserve.api.base import Json
from npuserve.api.model import InferenceModel
from npuserve.render import names
from npuserve.render.child import child
from npuserve.render.network import SERVICE_PORTS, SLICE_SERVICE, Host, pods_selector, service_spec
from npuserve.render.pods.ports import server_ports
from npuserve.render.revision import Workload
from npuserve.render.router import REQUEST_ANNOTATION, RouteRequest
from npuserve.router.messages import Group
from npuserve_runtime.contract.config import CONFIG_VARIABLE

# For a server whose batches we do not know. It bounds a hung pod's loss, and starves no card.
_DEFAULT_CONCURRENCY = 128
# Enough to cover the time between two requests, where a batch is one row.
_LEAST_CONCURRENCY = 4


def direct_service(
    model: InferenceModel,
    request: RouteRequest,
    templates: Sequence[Json],
    *,
    host: Host | None = None,
    is_diverted: bool = False,
) -> Json:
    """What the model's Service would be without the router. The router falls back on it."""
    name = names.direct_service_name(model.metadata.name)
    annotations = {REQUEST_ANNOTATION: request.model_dump_json(exclude_defaults=True)}
    body = {"spec": service_spec(model, templates, host=host, is_diverted=is_diverted)}
    return child(model, "v1", "Service", name, body, annotations=annotations)


def for_direct_service(model: InferenceModel, endpoint_slice: Json) -> Json:
    name = names.direct_service_name(model.metadata.name)
    labels = endpoint_slice["metadata"]["labels"] | {SLICE_SERVICE: name}
    metadata = endpoint_slice["metadata"] | {"name": name, "labels": labels}
    return endpoint_slice | {"metadata": metadata}


def pods_service(model: InferenceModel, workload: Workload) -> Json:
    """Puts the workload's pods in DNS, for a router that cannot reach the operator."""
    spec = {"clusterIP": "None", "selector": {names.WORKLOAD: workload.name}}
    return child(model, "v1", "Service", workload.name, {"spec": spec})


def pods_host(namespace: str, workload_name: str) -> str:
    return f"{workload_name}.{namespace}.svc"


def router_admission_name(model: InferenceModel) -> str:
    return names.child_name(model.metadata.name, "router", "router")


def router_admission(model: InferenceModel, host: Host | None = None) -> Json:
    """Only for pods that another policy isolates, since this one would shut out all others."""
    spec = {
        "podSelector": {"matchLabels": pods_selector(model, host)},
        "policyTypes": ["Ingress"],
        "ingress": [{"from": [{"podSelector": {"matchLabels": names.ROUTER_SELECTOR}}]}],
    }
    name = router_admission_name(model)
    return child(model, "networking.k8s.io/v1", "NetworkPolicy", name, {"spec": spec})


def as_hosted(of_pool: Workload, member: Workload, port: int) -> Workload:
    """A pool's pods as the router of one member sees them, with that member's ports."""
    assert member.entry
    container = {
        "ports": [
            {"name": name, "containerPort": port + offset}
            for offset, name in enumerate(SERVICE_PORTS)
        ],
        "readinessProbe": {"httpGet": {"port": port, "path": "/v2/health/ready"}},
        "env": [{"name": CONFIG_VARIABLE, "value": json.dumps(member.entry.config)}],
    }
    template = {"metadata": of_pool.template["metadata"], "spec": {"containers": [container]}}
    return of_pool.model_copy(update={"template": template})


def group(model: InferenceModel, workload: Workload, *, is_canary: bool) -> Group:
    ports = server_ports(workload.template)
    probe = workload.template["spec"]["containers"][0]["readinessProbe"]
    check = probe.get("httpGet") or probe["tcpSocket"]
    declared = model.spec.routing.max_concurrency if model.spec.routing else None
    return Group(
        host=pods_host(model.metadata.namespace, workload.name),
        http_port=ports["http"],
        grpc_port=ports.get("grpc"),
        probe_port=check["port"],
        readiness_path=check.get("path"),
        max_concurrency=declared or workload.max_sequences or _concurrency(workload),
        is_canary=is_canary,
    )


def _config(workload: Workload) -> Json:
    """What its server is told. The operator's variable comes last, so it is not pod.env's."""
    env = workload.template["spec"]["containers"][0]["env"]
    config: Json = json.loads({each["name"]: each.get("value") for each in env}[CONFIG_VARIABLE])
    return config


def _concurrency(workload: Workload) -> int:
    """A card stays busy if the next batch waits while one runs."""
    config = _config(workload)
    batching, runtime = config.get("batching", {}), config.get("runtime", {})
    rows = batching.get("maxBatchSize") or max(batching.get("buckets", []), default=0)
    # The user's code may wait for other things than the card, or stream for long.
    if not rows or runtime.keys() & {"handler", "application"}:
        return _DEFAULT_CONCURRENCY
    lengths = len(batching.get("lengths", {}).get("buckets", [])) or 1
    return max(_LEAST_CONCURRENCY, int(2 * rows * lengths * max(1, workload.cards)))
