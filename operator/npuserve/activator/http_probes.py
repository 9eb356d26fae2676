"""The HTTP requests that the activator answers in a sleeping model's place. They wake nothing."""

import re

from aiohttp import web

from npuserve.activator.messages import Route
from npuserve_runtime.contract import health, openai

_MODEL_READY = re.compile(r"/v2/models/([^/]+)(/versions/[^/]+)?/ready")
_V1_MODEL = re.compile(r"/v1/models/([^/:]+)(/versions/[^/:]+)?")
_COMMON_PATH = re.compile(r"(/-)?/(healthz?|livez?|readyz?|ping|metrics)")
_AGENTS = (
    *("kube-probe/", "Prometheus/", "ELB-HealthChecker/", "GoogleHC/", "Envoy/HC"),
    *("Load Balancer Agent", "Edge Health Probe"),  # Azure's
)


def has_api_key(request: web.BaseRequest) -> bool:
    return "Authorization" in request.headers or "x-api-key" in request.headers


def probe_answer(request: web.BaseRequest, route: Route) -> web.Response | None:
    if request.method not in ("GET", "HEAD"):
        return None
    path = request.path.rstrip("/")
    is_checker = request.headers.get("User-Agent", "").startswith(_AGENTS)
    if path == "/v2/health/live":
        return web.json_response(health.live(True))
    if path == "/v2/health/ready":
        return web.json_response(health.ready(True))
    if not path and (is_checker or route.openai_name or _is_ours(request, route)):
        return web.json_response(health.root(True, True))
    if route.openai_name and (path == openai.MODELS or _V1_MODEL.fullmatch(path)):
        return _listing(request, path, route.openai_name, route)
    if model := _MODEL_READY.fullmatch(path) or (route.is_builtin and _V1_MODEL.fullmatch(path)):
        return web.json_response(health.model_ready(model[1], True))
    if is_checker or _COMMON_PATH.fullmatch(path) or request.path in route.probe_paths:
        return web.Response()
    return None


def _listing(request: web.BaseRequest, path: str, name: str, route: Route) -> web.Response | None:
    """Chat front ends ask for it all the time."""
    if route.needs_api_key and not has_api_key(request):
        return None
    if path == openai.MODELS:
        return web.json_response(openai.model_list([name]))
    if (asked := path.removeprefix(f"{openai.MODELS}/")) != name:
        return web.json_response(openai.unknown_model(asked), status=404)
    return web.json_response(openai.model_card(name) | health.model_ready(name, True))


def _is_ours(request: web.BaseRequest, route: Route) -> bool:
    """Whether `GET /` cannot be a call of the user's own code."""
    is_shut_out = route.needs_api_key and not has_api_key(request)
    return route.is_builtin and (is_shut_out or not route.has_handler)
