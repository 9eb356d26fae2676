"""A wrapper's process, from the server's side: each row is one call of `wrapperOnceExec`."""

import json
from collections.abc import Iterator, Mapping
from pathlib import Path

import numpy as np

from npuserve_runtime.backends.base import Array, Arrays, InferenceError
from npuserve_runtime.engines.athenaserving.worker.contract import (
    BAD_PAYLOAD,
    CALL_FAILED,
    PARAMETERS_INPUT,
    Outcome,
    Parameter,
    Service,
)
from npuserve_runtime.models.instance_settings import InstanceSettings
from npuserve_runtime.sdk.handler import BadRequest, Request
from npuserve_runtime.workers.worker import Worker

_NUMBER_TYPES = {"integer": int, "number": float}
_HOST = "npuserve_runtime.engines.athenaserving.worker.host:WrapperHost"


class WrapperFailed(InferenceError):
    def __init__(self, message: str, code: int) -> None:
        super().__init__(message)
        self.code = code


class Refused(BadRequest):
    def __init__(self, message: str, code: int = BAD_PAYLOAD) -> None:
        super().__init__(message)
        self.code = code


class LeftOut(bytes):
    """Stands for an output that the wrapper did not return. As a tensor's item it is empty."""


class WrapperProcess:
    def __init__(
        self, root: Path, folder: Path, parameters: Mapping[str, str], settings: InstanceSettings
    ) -> None:
        arguments = (str(root), str(folder), dict(parameters))
        self._worker = Worker(_HOST, arguments, settings.python, settings.hang_timeout)
        self.service: Service = self._worker.call("service")

    def run(self, inputs: Arrays) -> Arrays:
        count = len(next(iter(inputs.values())))
        rows = [{key: array[row, 0] for key, array in inputs.items()} for row in range(count)]
        answers = [self._execute(row) for row in rows]
        return {
            key: column([answer.get(key, LeftOut()) for answer in answers])
            for key in self.service.outputs
        }

    @property
    def healthy(self) -> bool:
        return self._worker.healthy

    def close(self) -> None:
        self._worker.close(last_call="finish")

    def _execute(self, inputs: dict[str, bytes]) -> dict[str, bytes]:
        params = _read_params(inputs.pop(PARAMETERS_INPUT, b"") or b"{}")
        outcome: Outcome = self._worker.call("execute", inputs, params)
        if not outcome.code:
            return outcome.outputs
        faults = _callers_faults(self.service, inputs, params)
        if outcome.gave_up and (fault := next(faults, None)):
            code = BAD_PAYLOAD if outcome.code == CALL_FAILED else outcome.code
            raise Refused(f"{fault} ({outcome.message})", code)
        raise WrapperFailed(outcome.message, outcome.code)


def column(items: list[bytes]) -> Array:
    array = np.empty((len(items), 1), dtype=object)
    for row, item in enumerate(items):
        array[row, 0] = item
    return array


def _read_params(text: bytes) -> dict[str, str]:
    """A wrapper gets every parameter as a string."""
    try:
        values = json.loads(text)
    except (ValueError, RecursionError):
        values = None
    if not isinstance(values, dict):
        raise Refused(f"the input {PARAMETERS_INPUT!r} must hold a JSON object")
    return {
        key: value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
        for key, value in values.items()
        if value is not None
    }


def _callers_faults(
    service: Service, inputs: Mapping[str, bytes], params: Mapping[str, str]
) -> Iterator[str]:
    """athenaServing checks nothing beforehand, so a wrapper may accept what its declarations rule
    out. The request is therefore examined only once the wrapper has failed on it.
    """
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
