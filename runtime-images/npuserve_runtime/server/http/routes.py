"""Which route a request is for, and those that describe the server and its models."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from npuserve_runtime.contract import health, openai
from npuserve_runtime.engines import base
from npuserve_runtime.protocol.errors import (
    InvalidRequest,
    NotFound,
    ProtocolError,
    Unsupported,
    WrongMethod,
    quote,
)
from npuserve_runtime.protocol.json_data import Json, parse_object
from npuserve_runtime.server.core import descriptions
from npuserve_runtime.server.core.service import InferenceService, ServedModel, refuse_model_control

_MODEL = r"(?P<name>[^/]+)(?:/versions/(?P<version>[^/]+))?"
MODEL_PATH = f"/v2/models/{_MODEL}"
INFER_PATH = re.compile(f"{MODEL_PATH}/infer")
PREDICT_PATH = re.compile(f"/v1/models/{_MODEL}:predict")


@dataclass(frozen=True)
class Call:
    service: InferenceService
    body: bytes
    name: str = ""
    version: str = ""


@dataclass(frozen=True)
class Route:
    method: str
    path: str
    # Returns JSON data.
    answer: Callable[[Call], Any]
    # Only for a health route, which needs no API key: the status while all is not well.
    failure_status: int = 0


def _model_ready(call: Call) -> Json:
    return health.model_ready(call.name, call.service.model_ready(call.name, call.version))


def _v1_model(call: Call) -> Json:
    """KServe's clients and OpenAI's ask at the same paths, and each read their own keys."""
    ready = _model_ready(call)
    return ready | openai.model_card(call.name) if call.service.speaks_openai else ready


def _repository_index(call: Call) -> list[Json]:
    only_ready = parse_object(call.body).get("ready", False) if call.body else False
    if type(only_ready) is not bool:
        raise InvalidRequest("ready must be true or false")
    return call.service.repository_index(only_ready)


def _configuration(call: Call) -> Json:
    model = call.service.find(call.name, call.version)
    return descriptions.config_as_json(descriptions.model_config(model.info))


def _model_names(call: Call) -> Json:
    names = call.service.names()
    return {"models": names} | (openai.model_list(names) if call.service.speaks_openai else {})


def _unsupported(call: Call) -> None:
    raise Unsupported("shared memory, tracing and log settings need runtime.name: triton")


_OTHER_EXTENSIONS = r"/v2/(logging|(models/.+/)?trace/setting|(system|cuda)sharedmemory/.+)"
_ROUTES = (
    Route("GET", "/v2/health/live", lambda call: health.live(call.service.live), 400),
    Route("GET", "/v2/health/ready", lambda call: health.ready(call.service.ready), 400),
    Route("GET", f"{MODEL_PATH}/ready", _model_ready, 400),
    Route("GET", "/", lambda call: health.root(call.service.live, call.service.ready), 503),
    Route("GET", f"/v1/models/(?!.*:predict$){_MODEL}", _v1_model, 503),
    Route("GET", "/v1/models/?", _model_names),
    Route("GET", "/v2/?", lambda call: descriptions.server_metadata()),
    Route("GET", "/v2/models/stats", lambda call: call.service.statistics()),
    Route("GET", MODEL_PATH, lambda call: call.service.model_metadata(call.name, call.version)),
    Route("GET", f"{MODEL_PATH}/config", _configuration),
    Route(
        "GET", f"{MODEL_PATH}/stats", lambda call: call.service.statistics(call.name, call.version)
    ),
    Route("POST", "/v2/repository/index", _repository_index),
    Route("POST", "/v2/repository/models/[^/]+/(un)?load", refuse_model_control),
    Route("GET", _OTHER_EXTENSIONS, _unsupported),
    Route("POST", _OTHER_EXTENSIONS, _unsupported),
)


def find_route(method: str, path: str) -> tuple[Route, dict[str, str]] | None:
    """The route, and the model's name and version if the path has them."""
    for route in _ROUTES:
        if _serves(route.method, method) and (match := re.fullmatch(route.path, path)):
            return route, match.groupdict(default="")
    return None


def find_own_route(
    service: InferenceService, method: str, path: str
) -> tuple[ServedModel, base.Endpoint, dict[str, str]] | None:
    """One that a model declares, with its path's parameters. The highest version's wins."""
    for model, route in _own_routes(service, path):
        if _serves(route.method, method) and (match := route.path.fullmatch(path)):
            return model, route.endpoint, match.groupdict()
    return None


def no_route(service: InferenceService, method: str, path: str) -> ProtocolError:
    allowed = {route.method for route in _ROUTES if re.fullmatch(route.path, path)}
    allowed |= {each.method for _, each in _own_routes(service, path) if each.path.fullmatch(path)}
    if path == "/" or INFER_PATH.fullmatch(path) or PREDICT_PATH.fullmatch(path):
        allowed.add("POST")
    if "GET" in allowed:
        allowed.add("HEAD")
    if allowed:
        return WrongMethod(path, method, sorted(allowed))
    if not _is_reserved(path):
        service.names()  # Raises while the model's own routes are not known yet.
    return NotFound(f"there is no route {quote(path)}")


def _own_routes(service: InferenceService, path: str) -> list[tuple[ServedModel, base.Route]]:
    """Under /v2 only a path spelled out in full counts, as a wrapper's /v2/private/NAME."""
    return [
        (model, route)
        for model in reversed(service.models)
        for route in model.engine.routes
        if not (route.path.groups and _is_reserved(path))
    ]


def _is_reserved(path: str) -> bool:
    return path == "/v2" or path.startswith("/v2/")


def _serves(route_method: str, method: str) -> bool:
    return route_method == method or (route_method, method) == ("GET", "HEAD")
