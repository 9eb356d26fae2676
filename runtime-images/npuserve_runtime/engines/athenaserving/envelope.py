"""athenaServing's one-shot HTTP call: `header`, `parameter` and `payload`."""

import asyncio
import uuid
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

import orjson

from npuserve_runtime.backends.base import Arrays, InferenceError
from npuserve_runtime.batching.batcher import Batcher
from npuserve_runtime.batching.request import QueueFull, QueueTimeout, RequestContext
from npuserve_runtime.engines.athenaserving.worker import contract
from npuserve_runtime.engines.athenaserving.worker.contract import (
    KINDS,
    ONE_SHOT,
    PARAMETERS_INPUT,
    Service,
)
from npuserve_runtime.engines.athenaserving.wrapper import LeftOut, Refused, WrapperFailed, column
from npuserve_runtime.protocol.base64_text import from_base64, to_base64
from npuserve_runtime.protocol.errors import quote
from npuserve_runtime.protocol.tensors import MAX_OBJECTS
from npuserve_runtime.sdk.bounded_json import SMALL_BYTES, TooManyValues, count_values, outline
from npuserve_runtime.sdk.errors import Busy
from npuserve_runtime.sdk.handler import BadRequest, Request, Response

_Json = dict[str, Any]
_Result = TypeVar("_Result")
# One thread, so that only one large request at a time takes several times its size in memory.
_LARGE_WORK = ThreadPoolExecutor(1, "envelope")
_ECHOED_ATTRIBUTES = ("encoding", "format", "compress")


async def answer(
    service: Service, batcher: Batcher, request: Request, context: RequestContext
) -> Response:
    header: _Json = {"code": 0, "sid": str(uuid.uuid4())}
    try:
        row, expected = await _call(len(request.body), _read_request, request.body, service)
        outputs = await batcher.submit(row, context).outputs
        size = sum(len(array[0, 0]) for array in outputs.values())
        return await _call(size, _success, header, outputs, service, expected)
    except (BadRequest, InferenceError, QueueFull, QueueTimeout) as error:
        status, code = _status_and_code(error)
        message = str(error).encode(errors="replace").decode()
        return _reply(status, header | {"code": code, "message": message}, None)


async def _call(size: int, function: Callable[..., _Result], *arguments: object) -> _Result:
    """Work on many bytes leaves the event loop."""
    if size <= SMALL_BYTES:
        return function(*arguments)
    return await asyncio.get_running_loop().run_in_executor(_LARGE_WORK, function, *arguments)


def _read_request(body: bytes, service: Service) -> tuple[Arrays, dict[str, _Json]]:
    document = _parse(body)
    params, expected = _read_parameter(document.get("parameter"))
    inputs = _read_payload(document.get("payload"), service)
    inputs[PARAMETERS_INPUT] = orjson.dumps(params)
    return {key: column([data]) for key, data in inputs.items()}, expected


def _success(
    header: _Json, outputs: Arrays, service: Service, expected: dict[str, _Json]
) -> Response:
    payload = {
        key: _output(key, array[0, 0], service, expected)
        for key, array in outputs.items()
        if not isinstance(array[0, 0], LeftOut)
    }
    return _reply(200, header | {"status": ONE_SHOT}, payload)


def _status_and_code(error: Exception) -> tuple[int, int]:
    if isinstance(error, BadRequest):
        return 400, error.code if isinstance(error, Refused) else contract.BAD_PAYLOAD
    if isinstance(error, InferenceError) and not isinstance(error, Busy):
        return 500, error.code if isinstance(error, WrapperFailed) else contract.CALL_FAILED
    return 503, contract.CALL_FAILED


def _reply(status: int, header: _Json, payload: _Json | None) -> Response:
    return Response(
        orjson.dumps({"header": header, "payload": payload}), "application/json", status
    )


def _parse(body: bytes) -> _Json:
    try:
        if len(body) > SMALL_BYTES and count_values(outline(body, MAX_OBJECTS)) > MAX_OBJECTS:
            raise TooManyValues(MAX_OBJECTS, "values")
        return _object(orjson.loads(body), "the request")
    except TooManyValues as error:
        raise Refused(str(error), contract.BAD_JSON) from None
    except orjson.JSONDecodeError as error:
        raise Refused(f"the request is not JSON: {error}", contract.BAD_JSON) from None


def _object(value: Any, what: str) -> _Json:
    if not isinstance(value, dict):
        raise Refused(f"{what} must be a JSON object", contract.BAD_JSON)
    return value


def _read_parameter(parameter: Any) -> tuple[_Json, dict[str, _Json]]:
    """The wrapper's params, and the outputs that the caller expects, which are the objects."""
    params: _Json = {}
    expected: dict[str, _Json] = {}
    for service_id, values in _object({} if parameter is None else parameter, "parameter").items():
        what = f"the parameter {quote(service_id)}"
        for key, value in _object({} if values is None else values, what).items():
            (expected if isinstance(value, dict) else params)[key] = value
    return params, expected


def _read_payload(payload: Any, service: Service) -> dict[str, bytes]:
    known = ", ".join(map(repr, service.inputs))
    if not isinstance(payload, dict) or not payload:
        raise Refused(f"the request needs a payload, an object with the keys {known}")
    for key in payload:
        if key not in service.inputs:
            raise Refused(f"the payload has the key {quote(key)}, but the wrapper takes {known}")
    return {key: _read_input(key, entry, service.inputs[key]) for key, entry in payload.items()}


def _read_input(key: str, entry: Any, declared_kind: str) -> bytes:
    kinds = (declared_kind, *KINDS, "other") if isinstance(entry, dict) else ()
    kind = next((each for each in kinds if entry.get(each) is not None), None)
    if kind is None:
        raise Refused(f"payload.{key} must be an object with its data under {declared_kind!r}")
    if entry.get("status") not in (None, ONE_SHOT, str(ONE_SHOT)):
        raise Refused(f"payload.{key}.status must be {ONE_SHOT}: only one-shot calls are served")
    data = entry[kind]
    try:
        if isinstance(data, dict | list):
            return orjson.dumps(data)
        return from_base64(data)
    except (TypeError, ValueError):
        raise Refused(f"payload.{key}.{kind} must be base64, even for text") from None


def _output(key: str, data: bytes, service: Service, expected: dict[str, _Json]) -> _Json:
    kind, declaration = service.outputs[key], expected.get(key, {})
    if declaration.get("data_type") != kind:
        raise Refused(
            f"the wrapper returned {key!r}, which the request does not expect as {kind}. Set"
            f' parameter.{service.service_id}.{key} to {{"data_type": "{kind}"}}',
            contract.UNDECLARED_OUTPUT,
        )
    try:
        content = data.decode() if kind == "text" else to_base64(data)
    except UnicodeDecodeError:
        raise WrapperFailed(
            f"wrapperOnceExec returned {key!r} as text, but its data is not UTF-8",
            contract.UNDECODABLE_OUTPUT,
        ) from None
    echoed = {name: declaration[name] for name in _ECHOED_ATTRIBUTES if name in declaration}
    return {**echoed, "seq": "0", "status": str(ONE_SHOT), kind: content}
