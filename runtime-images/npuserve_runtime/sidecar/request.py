"""Reads a caller's request, and puts it in the form that the engine gets."""

import asyncio
import json
from collections.abc import Callable
from dataclasses import dataclass
from http import HTTPStatus

from aiohttp import web
from aiohttp.http import HttpProcessingError

from npuserve_runtime.contract import openai
from npuserve_runtime.sdk import bounded_json
from npuserve_runtime.sidecar.admission import Refusal

_STALL_SECONDS = 30
# Their streams tell their token counts only if they are asked to.
_COUNTING_ON_REQUEST = (openai.CHAT, openai.COMPLETIONS)


@dataclass(frozen=True)
class EngineRequest:
    body: bytes
    # We asked for the stream's token counts, and the caller did not.
    hides_usage: bool
    # We asked for a stream, and the caller did not.
    needs_assembly: bool
    choices: int


async def read_request(
    request: web.BaseRequest,
    model_name: str,
    limit: int,
    take_bytes: Callable[[int], None],
    *,
    always_streams: bool,
) -> EngineRequest:
    too_large = Refusal(HTTPStatus.REQUEST_ENTITY_TOO_LARGE, openai.too_large(limit))
    if (request.content_length or 0) > limit:
        raise too_large
    if request.headers.get("Expect", "").lower() == "100-continue" and request.transport:
        request.transport.write(b"HTTP/1.1 100 Continue\r\n\r\n")
    chunks, size = [], 0
    while chunk := await _next_chunk(request):
        if (size := size + len(chunk)) > limit:
            raise too_large
        take_bytes(len(chunk))
        chunks.append(chunk)
    arguments = b"".join(chunks), request.path, model_name, always_streams
    del chunks
    if size > bounded_json.SMALL_BYTES:
        prepared = await asyncio.to_thread(_for_engine, *arguments)
    else:
        prepared = _for_engine(*arguments)
    take_bytes(len(prepared.body) - size)
    return prepared


async def _next_chunk(request: web.BaseRequest) -> bytes:
    try:
        async with asyncio.timeout(_STALL_SECONDS):
            return await request.content.readany()
    except TimeoutError:
        message = f"No more of the request came for {_STALL_SECONDS} s."
        raise Refusal.of(HTTPStatus.REQUEST_TIMEOUT, message) from None
    except (web.RequestPayloadError, HttpProcessingError):
        raise Refusal.of(HTTPStatus.BAD_REQUEST, "The request's body is damaged.") from None


def _for_engine(body: bytes, path: str, model_name: str, always_streams: bool) -> EngineRequest:
    try:
        fields = bounded_json.loads(body)
    except ValueError as error:
        raise Refusal.of(HTTPStatus.BAD_REQUEST, f"The body is not JSON: {error}") from None
    if not isinstance(fields, dict):
        raise Refusal.of(HTTPStatus.BAD_REQUEST, "The body must be a JSON object.")
    # llama.cpp answers to any name and vLLM does not, but a model may have replicas of both.
    if fields.get("model") not in (None, "", model_name):
        raise Refusal(HTTPStatus.NOT_FOUND, openai.unknown_model(fields["model"]))
    fields["model"] = model_name

    is_plain = fields.get("stream") in (None, False)
    if needs_assembly := always_streams and is_plain and path in _COUNTING_ON_REQUEST:
        fields |= {"stream": True, "stream_options": None}
    choices = n if isinstance(n := fields.get("n"), int) and path in _COUNTING_ON_REQUEST else 1
    options = fields.get("stream_options") or {}
    is_counted = path in _COUNTING_ON_REQUEST and fields.get("stream") is True
    hides_usage = is_counted and isinstance(options, dict) and not options.get("include_usage")
    if hides_usage:
        fields["stream_options"] = options | {"include_usage": True}
    try:
        body = json.dumps(fields, allow_nan=False).encode()
    except (ValueError, RecursionError) as error:
        raise Refusal.of(HTTPStatus.BAD_REQUEST, f"The body is not JSON: {error}") from None
    return EngineRequest(body, hides_usage, needs_assembly, max(1, choices))
