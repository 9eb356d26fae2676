"""The Service, the objects that `spec.expose` asks for, and the URL that comes of them."""

from dataclasses import dataclass, field

from npuserve.api.base import Json
from npuserve.api.expose import HttpRoute
from npuserve.plan.conditions import Fact
from npuserve.plan.context import Context
from npuserve.plan.observed import Problem
from npuserve.plan.status.readiness import Health, stalled
from npuserve.render import expose as render
from npuserve.render.service import service, service_url
from npuserve_runtime.contract import layout
from npuserve_runtime.contract.reasons import Reason

# No watch tells of an API that is installed after the operator has started, nor of its objects.
_ASK_AGAIN_SECONDS = 6
_NO_GATEWAY_API = Problem(
    Reason.GATEWAY_API_MISSING,
    "spec.expose.httpRoute needs the Gateway API (gateway.networking.k8s.io/v1), which this cluster"
    " does not serve. Install its CRDs and a controller, or use spec.expose.ingress. The model's"
    " Service is not affected.",
)


@dataclass(frozen=True)
class Exposure:
    url: str
    objects: list[Json] = field(default_factory=list)
    facts: list[Fact] = field(default_factory=list)
    # What only the user can mend.
    problem: Problem | None = None


def expose(context: Context) -> Exposure:
    model, network = context.model, context.observed.network
    spec, url = model.spec.expose, service_url(model)
    deployments = context.observed.deployments
    running = [each.template for each in deployments if each.replicas]
    templates = [each.template for each in deployments]
    objects = [service(model, running or templates)]
    if spec.network_policy:
        objects.append(render.network_policy(model, context.settings, templates))
    verdict, problem = None, None
    if spec.http_route:
        context.clock.requeue_after(_ASK_AGAIN_SECONDS)
    if spec.ingress:
        objects.append(render.ingress(model, spec.ingress))
        url = f"{'https' if spec.ingress.tls_secret_name else 'http'}://{spec.ingress.host}"
    elif spec.http_route and not network.has_gateway_api:
        problem = _NO_GATEWAY_API
        verdict = False, problem.reason, problem.message
    elif spec.http_route:
        objects.append(render.http_route(model, spec.http_route))
        url = f"{spec.http_route.scheme}://{spec.http_route.host}"
        verdict = _route_verdict(spec.http_route, context)
    elif spec.service_type == "LoadBalancer":
        if host := _balancer_host(network.service):
            url = f"http://{host}:{layout.HTTP_PORT}"
        else:
            verdict = (
                False,
                Reason.AWAITING_ADDRESS,
                "No load balancer has given the Service an address.",
            )
    elif spec.service_type == "NodePort":
        ports = network.service.get("spec", {}).get("ports", [])
        if listed := [f"{port['name']} {port['nodePort']}" for port in ports if "nodePort" in port]:
            verdict = (
                True,
                Reason.NODE_PORT,
                f"Every node answers on these ports: {', '.join(listed)}.",
            )
    return Exposure(url, objects, [Fact("Exposed", *verdict)] if verdict else [], problem)


def as_exposed(health: Health, exposure: Exposure) -> Health:
    return stalled(exposure.problem) if exposure.problem and health.state == "Ready" else health


def _balancer_host(service: Json) -> str | None:
    for entry in service.get("status", {}).get("loadBalancer", {}).get("ingress", []):
        if host := entry.get("hostname") or entry.get("ip"):
            return f"[{host}]" if ":" in host else str(host)
    return None


def _route_verdict(route: HttpRoute, context: Context) -> tuple[bool, str, str]:
    body, gateway = context.observed.network.http_route, route.gateway.name
    verdicts = [
        condition
        for parent in body.get("status", {}).get("parents", [])
        if parent["parentRef"]["name"] == gateway
        for condition in parent.get("conditions", [])
        if condition["type"] == "Accepted"
        and condition.get("observedGeneration") in (None, body["metadata"]["generation"])
    ]
    if any(verdict["status"] == "True" for verdict in verdicts):
        return True, Reason.ROUTE_ACCEPTED, f"The Gateway {gateway} has accepted the route."
    if verdicts:
        why = f"{verdicts[0]['reason']}. {verdicts[0].get('message', '')}".strip()
        return False, Reason.ROUTE_REFUSED, f"The Gateway {gateway} refuses the route: {why}"
    message = f"No controller has answered for the Gateway {gateway}. Check that it exists."
    return False, Reason.AWAITING_GATEWAY, message
