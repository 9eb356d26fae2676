"""A model's Ingress, HTTPRoute and NetworkPolicy."""

from collections.abc import Sequence

from npuserve.api.base import Json
from npuserve.api.expose import Caller, HttpRoute, Ingress
from npuserve.api.model import InferenceModel
from npuserve.render import names
from npuserve.render.child import child, without_empty
from npuserve.render.ports import shared_numbers
from npuserve.settings import Settings
from npuserve_runtime.contract import layout


def ingress(model: InferenceModel, desired: Ingress) -> Json:
    name = names.service_name(model.metadata.name)
    backend = {"service": {"name": name, "port": {"name": "http"}}}
    paths = [{"path": "/", "pathType": "Prefix", "backend": backend}]
    tls = {"hosts": [desired.host], "secretName": desired.tls_secret_name}
    spec = {
        "ingressClassName": desired.class_name,
        "rules": [{"host": desired.host, "http": {"paths": paths}}],
        "tls": [tls] if desired.tls_secret_name else None,
    }
    body = {"spec": without_empty(spec)}
    return child(
        model, "networking.k8s.io/v1", "Ingress", name, body, annotations=desired.annotations
    )


def http_route(model: InferenceModel, desired: HttpRoute) -> Json:
    name = names.service_name(model.metadata.name)
    gateway = {"group": "gateway.networking.k8s.io", "kind": "Gateway"} | desired.gateway.to_json()
    backend = {"group": "", "kind": "Service", "name": name, "port": layout.HTTP_PORT, "weight": 1}
    everything = {"path": {"type": "PathPrefix", "value": "/"}}
    spec = {
        "parentRefs": [gateway],
        "hostnames": [desired.host],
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

    desired, autoscaling = model.spec.expose.network_policy, model.spec.autoscaling
    # A rule with nobody in `from` would admit everybody.
    rules = [{"from": [_peer(caller)]} for caller in (desired.allow if desired else [])]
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
