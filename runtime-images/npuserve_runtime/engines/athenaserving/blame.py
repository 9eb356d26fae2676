"""Looks for the caller's share in a call that the wrapper gave up on.

athenaServing checks nothing beforehand, so a wrapper may well accept what its declarations rule
out. The request is therefore examined only once the wrapper has failed on it.
"""

from collections.abc import Iterator, Mapping

from npuserve_runtime.engines.athenaserving.worker.contract import Parameter, Service
from npuserve_runtime.sdk.handler import BadRequest, Request

_NUMBER_TYPES = {"integer": int, "number": float}


def callers_fault(
    service: Service, inputs: Mapping[str, bytes], params: Mapping[str, str]
) -> str | None:
    return next(_faults(service, inputs, params), None)


def _faults(
    service: Service, inputs: Mapping[str, bytes], params: Mapping[str, str]
) -> Iterator[str]:
    for key, kind in service.inputs.items():
        if key not in inputs:
            yield f"the input {key!r} is missing"
        elif problem := _undecodable(inputs[key], kind):
            yield f"the input {key!r} {problem}"
    for parameter in service.parameters:
        if problem := _against_declaration(params.get(parameter.key), parameter):
            yield f"the parameter {parameter.key!r} {problem}"


def _undecodable(data: bytes, kind: str) -> str | None:
    try:
        if kind == "image":
            Request(data).image()
        elif kind == "text":
            Request(data).text()
    except BadRequest:
        return "cannot be decoded as an image" if kind == "image" else "is not UTF-8 text"
    return None


def _against_declaration(value: str | None, parameter: Parameter) -> str | None:
    if value is None:
        return "is missing" if parameter.required else None
    if parameter.choices and value not in parameter.choices:
        return f"must be one of {', '.join(parameter.choices)}"
    if parameter.max_length is not None and len(value) > parameter.max_length:
        return f"has {len(value)} characters, and may have {parameter.max_length}"
    try:
        _NUMBER_TYPES.get(parameter.kind, str)(value)
    except ValueError:
        return f"is not a valid {parameter.kind}"
    return None
