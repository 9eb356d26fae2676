"""What the sidecar, the built-in server, the router and the activator share of OpenAI's API."""

from collections.abc import Iterable
from typing import Any

MODELS = "/v1/models"
CHAT = "/v1/chat/completions"
COMPLETIONS = "/v1/completions"
EMBEDDINGS = "/v1/embeddings"
RERANK = "/v1/rerank"
# They answer with tokens, as a stream if the body asks for one.
GENERATING = (CHAT, COMPLETIONS, "/v1/responses", "/v1/messages")
# Each is a POST of JSON that names its model in `model`.
INFERENCE = (*GENERATING, EMBEDDINGS, RERANK, "/v1/score")
# The first of these keys that a request has tells its path.
PATH_BY_KEY = {"messages": CHAT, "prompt": COMPLETIONS, "documents": RERANK, "input": EMBEDDINGS}

# Of a language model's request, unless `runtime.maxRequestBytes` is set.
MAX_REQUEST_BYTES = 16 << 20
# The User-Agent of `rollout.checks`.
CHECKS_AGENT = "npuserve-checks"


def error_body(status: int, message: str, code: str | None = None) -> dict[str, Any]:
    kind = "server_error" if status >= 500 else "invalid_request_error"
    return {"error": {"message": message, "type": kind, "param": None, "code": code}}


def unknown_model(name: object) -> dict[str, Any]:
    """The body of a 404."""
    message = f"The model {name!s:.253} is not served here. GET {MODELS} lists the models."
    return error_body(404, message, "model_not_found")


def too_large(limit: int) -> dict[str, Any]:
    """The body of a 413."""
    message = f"The request is larger than the limit of {limit} bytes."
    return error_body(413, message, "request_too_large")


def model_card(name: str) -> dict[str, Any]:
    return {"id": name, "object": "model", "created": 0, "owned_by": "npuserve"}


def model_list(names: Iterable[str]) -> dict[str, Any]:
    return {"object": "list", "data": [model_card(name) for name in sorted(names)]}
