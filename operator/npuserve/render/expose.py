"""The ways in to a model, and the guards on them."""

from collections.abc import Sequence

from npuserve.api.base import Json
from npuserve.api.expose import Caller, HttpRoute, Ingress
from npuserve.api.model import InferenceModel
from npuserve.render import names
from npuserve.render.child import child, without_empty
from npuserve.render.ports import shared_numbers
from npuserve.render.runtimes.base import Server
from npuserve.render.variants import Variant
from npuserve.settings import Settings
from npuserve_runtime.contract import layout
from npuserve_runtime.contract.config import API_KEY_VARIABLE
from npuserve_runtime.contract.failure import Failure
from npuserve_runtime.contract.reasons import Reason


def ingress(model: InferenceModel, wanted: Ingress) -> Json:
    name = names.service_name(model.metadata.name)
    backend = {"service": {"name": name, "port": {"name": "http"}}}
    paths = [{"path": "/", "pathType": "Prefix", "backend": backend}]
    tls = {"hosts": [wanted.host], "secretName": wanted.tls_secret_name}
    spec = {
        "ingressClassName": wanted.class_name,
        "rules": [{"host": wanted.host, "http": {"paths": paths}}],
        "tls": [tls] if wanted.tls_secret_name else None,
    }
    body = {"spec": without_empty(spec)}
    return child(
        model, "networking.k8s.io/v1", "Ingress", name, body, annotations=wanted.annotations
    )


def http_route(model: InferenceModel, wanted: HttpRoute) -> Json:
    name = names.service_name(model.metadata.name)
    gateway = {"group": "gateway.networking.k8s.io", "kind": "Gateway"} | wanted.gateway.to_json()
    backend = {"group": "", "kind": "Service", "name": name, "port": layout.HTTP_PORT, "weight": 1}
    everything = {"path": {"type": "PathPrefix", "value": "/"}}
    spec = {
        "parentRefs": [gateway],
        "hostnames": [wanted.host],
        "rules": [{"matches": [everything], "backendRefs": [backend]}],
    }
    return child(model, "gateway.networking.k8s.io/v1", "HTTPRoute", name, {"spec": spec})


def network_policy_name(model: InferenceModel) -> str:
    return names.child_name(model.metadata.name, "callers", "callers")


def network_policy(
    model: InferenceModel, settings: Settings, templates: Sequence[Json] = ()
) -> Json:
    def own_component(component: str, *ports: str) -> Json:
        labels = settings.release_labels | {"app.kubernetes.io/component": component}
        peer = _peer(Caller(namespace_name=settings.release_namespace, pod_labels=labels))
        admitted = [*ports, *(each for name in ports for each in shared_numbers(name, templates))]
        return {"from": [peer], "ports": [{"port": port, "protocol": "TCP"} for port in admitted]}

    wanted, autoscaling = model.spec.expose.network_policy, model.spec.autoscaling
    # A rule with nobody in `from` would admit everybody.
    rules = [{"from": [_peer(caller)]} for caller in (wanted.allow if wanted else [])]
    if settings.release_namespace:
        rules.append(own_component("operator", "metrics"))
        if autoscaling and autoscaling.sleep_despite_network_policy:
            rules.append(own_component("activator", "http", "grpc"))
    spec = {
        "podSelector": {"matchLabels": names.serving_selector(model.metadata.name)},
        "policyTypes": ["Ingress"],
        "ingress": rules,
    }
    name = network_policy_name(model)
    return child(model, "networking.k8s.io/v1", "NetworkPolicy", name, {"spec": spec})


def _peer(caller: Caller) -> Json:
    if caller.cidr:
        return {"ipBlock": {"cidr": caller.cidr}}
    peer = {"podSelector": without_empty({"matchLabels": caller.pod_labels})}
    if caller.namespace_name:
        labels = {"kubernetes.io/metadata.name": caller.namespace_name}
        peer["namespaceSelector"] = {"matchLabels": labels}
    return peer


def api_key_env(model: InferenceModel) -> list[Json]:
    reference = model.spec.expose.api_key_secret_ref
    if reference is None:
        return []
    return [{"name": API_KEY_VARIABLE, "valueFrom": {"secretKeyRef": reference.to_json()}}]


def check_traffic_fields(variant: Variant, server: Server) -> None:
    """Raises Failure for what `expose` or `autoscaling` asks and this server cannot give."""
    spec, runtime = variant.model.spec, f"The {variant.runtime_name} runtime of {variant.path}"
    if spec.expose.api_key_secret_ref and variant.runtime_name != "builtin":
        raise Failure(
            Reason.UNSUPPORTED_FIELD,
            f"{runtime} cannot honour spec.expose.apiKeySecretRef. Use the builtin runtime, or"
            " check callers in your ingress controller.",
        )
    if spec.autoscaling and not server.metrics_port:
        raise Failure(
            Reason.UNSUPPORTED_FIELD,
            f"{runtime} cannot honour spec.autoscaling without metrics. Set"
            f" {variant.path}.runtime.ports.metrics, and name them in spec.autoscaling.metrics.",
        )
