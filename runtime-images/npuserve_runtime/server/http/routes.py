"""The HTTP routes that describe the server and its models."""

import re
from collections.abc import Callable
from dataclasses import dataclass

from npuserve_runtime.protocol.errors import (
    InvalidRequest,
    NotFound,
    Unsupported,
    WrongMethod,
    quote,
)
from npuserve_runtime.protocol.json_data import Json, parse_object
from npuserve_runtime.server.core import descriptions
from npuserve_runtime.server.core.service import InferenceService, refuse_model_control

MODEL_PATH = r"/v2/models/(?P<name>[^/]+)(?:/versions/(?P<version>[^/]+))?"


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
    # Returns JSON data, or for a health route whether all is well.
    answer: Callable[[Call], object]
    # Needs no API key, and answers with a status alone.
    health: bool = False


def _repository_index(call: Call) -> list[Json]:
    only_ready = parse_object(call.body).get("ready", False) if call.body else False
    if type(only_ready) is not bool:
        raise InvalidRequest("ready must be true or false")
    return call.service.repository_index(only_ready)


def _configuration(call: Call) -> Json:
    model = call.service.find(call.name, call.version)
    return descriptions.config_as_json(descriptions.model_config(model.info))


def _unsupported(call: Call) -> None:
    raise Unsupported("shared memory, tracing and log settings need runtime.name: triton")


_OTHER_EXTENSIONS = r"/v2/(logging|(models/.+/)?trace/setting|(system|cuda)sharedmemory/.+)"
_ROUTES = (
    Route("GET", "/v2/health/live", lambda call: call.service.live, health=True),
    Route("GET", "/v2/health/ready", lambda call: call.service.ready, health=True),
    Route(
        "GET",
        f"{MODEL_PATH}/ready",
        lambda call: call.service.model_ready(call.name, call.version),
        health=True,
    ),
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


def find_route(method: str, path: str) -> tuple[Route, dict[str, str]]:
    """The route, and the model's name and version if the path has them."""
    allowed = "POST" if re.fullmatch(f"/|{MODEL_PATH}/infer", path) else None
    for route in _ROUTES:
        if match := re.fullmatch(route.path, path):
            if route.method == ("GET" if method == "HEAD" else method):
                return route, match.groupdict(default="")
            allowed = route.method
    if allowed:
        raise WrongMethod(f"{quote(path)} takes {allowed}, not {method}")
    raise NotFound(f"there is no route {quote(path)}")
