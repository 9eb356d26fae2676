"""One of `rollout.checks`: a sample request, and the answer that it must get."""

import contextlib
import json
import mimetypes
import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import urllib3

from npuserve_runtime.contract import openai
from npuserve_runtime.contract.config import API_KEY_VARIABLE, ServingConfig
from npuserve_runtime.contract.failure import Failure, Reason
from npuserve_runtime.sidecar.stream import CONTENT_TYPE, Answer
from npuserve_runtime.top_folder import folder_with

_DEFAULT_TOLERANCE = 1e-3
TIMEOUT_SECONDS = 120
_QUOTED_BODY_CHARACTERS = 300
_QUOTED_VALUE_CHARACTERS = 80
_failed = partial(Failure, Reason.CHECKS_FAILED)


@dataclass(frozen=True)
class LoadedCheck:
    name: str
    path: str
    # A language model answers it, so a status of 200 does not show that the answer is whole.
    is_generated: bool
    body: bytes
    content_type: str
    # JSON, or bytes to match exactly, or None to take any answer.
    expected: object
    tolerance: float
    expected_text: str | None


def load_checks(config: ServingConfig, model_dir: Path) -> list[LoadedCheck]:
    return [
        _load(fields.get("name", str(number)), fields, config, model_dir)
        for number, fields in enumerate(config.checks, start=1)
    ]


def _load(
    name: str, fields: Mapping[str, Any], config: ServingConfig, model_dir: Path
) -> LoadedCheck:
    # CEL cannot see fields that hold any JSON, so the API server lets these pairs through.
    for inline in ("request", "expect"):
        if {inline, f"{inline}File"} <= fields.keys():
            raise _failed(f"Check {name}: set {inline} or {inline}File, not both.")

    def given(inline: str, default: object) -> object:
        field = f"{inline}File"
        if field not in fields:
            return fields.get(inline, default)
        path = Path(folder_with(model_dir, fields[field]), fields[field]).resolve()
        if not (path.is_relative_to(model_dir.resolve()) and path.is_file()):
            raise _failed(f"Check {name}: {field} {fields[field]} is not in the artifact.")
        return _json_or_bytes(path.read_bytes())

    request = given("request", {})
    if isinstance(request, bytes):
        body = request
        content_type = mimetypes.guess_type(fields["requestFile"])[0] or "application/octet-stream"
    elif isinstance(request, str):
        body, content_type = request.encode(), "text/plain; charset=utf-8"
    else:
        body, content_type = json.dumps(request).encode(), "application/json"
    paths = {"inputs": f"/v2/models/{config.model_name}/infer"}
    if config.api or config.task:
        paths |= openai.PATH_BY_KEY
    keys = request if isinstance(request, dict) else ()
    route = fields.get("path", next((paths[key] for key in paths if key in keys), "/"))
    return LoadedCheck(
        name,
        path=route,
        is_generated=config.api is not None and route in openai.GENERATING,
        body=body,
        content_type=content_type,
        expected=given("expect", None),
        tolerance=fields.get("tolerance", _DEFAULT_TOLERANCE),
        expected_text=fields.get("expectText"),
    )


def _json_or_bytes(data: bytes) -> object:
    with contextlib.suppress(ValueError):
        return json.loads(data)
    return data


def run_check(check: LoadedCheck, server_url: str, timeout: float = TIMEOUT_SECONDS) -> None:
    """Raises Failure unless the answer is the expected one."""
    headers = {"Content-Type": check.content_type, "User-Agent": openai.CHECKS_AGENT}
    if api_key := os.environ.get(API_KEY_VARIABLE):
        headers["Authorization"] = f"Bearer {api_key.strip()}"
    try:
        answer = urllib3.request(
            "POST",
            server_url + check.path,
            body=check.body,
            headers=headers,
            retries=False,
            timeout=timeout,
        )
    except urllib3.exceptions.HTTPError as error:
        raise _failed(f"Check {check.name} got no answer: {error}") from error
    if answer.status >= 300:
        text = answer.data.decode(errors="replace")[:_QUOTED_BODY_CHARACTERS]
        raise _failed(f"Check {check.name} got HTTP {answer.status} from {check.path}: {text}")
    is_stream = answer.headers.get("Content-Type", "").startswith(CONTENT_TYPE)
    difference = _fault_in_generated(check, answer.data, is_stream) or _difference(
        check, answer.data
    )
    if difference:
        raise _failed(f"Check {check.name} got a wrong answer: {difference}.")


def _fault_in_generated(check: LoadedCheck, data: bytes, is_stream: bool) -> str | None:
    if check.expected_text is None and not check.is_generated:
        return None
    answer = Answer()
    if is_stream:
        text = "".join(event.text for event in answer.feed(data) + answer.feed(b""))
    else:
        text = answer.note(_json_or_bytes(data))
    if answer.problem:
        return answer.problem
    if check.expected_text is None or check.expected_text in text:
        return None
    return f"{json.dumps(text[:_QUOTED_BODY_CHARACTERS])} lacks {_quote(check.expected_text)}"


def _difference(check: LoadedCheck, data: bytes) -> str | None:
    if check.expected is None:
        return None
    if isinstance(check.expected, bytes):
        # An editor ends a text file with a newline that the answer need not have.
        is_same = check.expected.rstrip(b"\r\n") == data.rstrip(b"\r\n")
        return None if is_same else "it differs from expectFile"
    text = data.decode(errors="replace").rstrip("\r\n")
    if check.expected == text:
        return None
    parsed = _json_or_bytes(data)
    actual = text if isinstance(parsed, bytes) else parsed
    return next(_differences("the answer", check.expected, actual, check.tolerance), None)


def _differences(path: str, expected: object, actual: object, tolerance: float) -> Iterator[str]:
    """An object may have further keys, and `outputs` further tensors. Other lists match whole."""
    if isinstance(expected, dict) and isinstance(actual, dict):
        for key, value in expected.items():
            inner = key if path == "the answer" else f"{path}.{key}"
            if key not in actual:
                yield f"{inner} is missing"
            elif key == "data":
                # The protocol allows a tensor's data to be nested or flat.
                yield from _differences(inner, _flat(value), _flat(actual[key]), tolerance)
            elif key == "outputs" and (named := _by_name(value)):
                yield from _differences(inner, named, _by_name(actual[key]), tolerance)
            else:
                yield from _differences(inner, value, actual[key], tolerance)
    elif isinstance(expected, list) and isinstance(actual, list):
        if len(expected) != len(actual):
            yield f"{path} has {len(actual)} items, not {len(expected)}"
        for index, (ours, theirs) in enumerate(zip(expected, actual, strict=False)):
            yield from _differences(f"{path}[{index}]", ours, theirs, tolerance)
    elif not _is_same(expected, actual, tolerance):
        yield f"{path} is {_quote(actual)}, not {_quote(expected)}"


def _is_same(expected: object, actual: object, tolerance: float) -> bool:
    if isinstance(expected, bool) or isinstance(actual, bool):
        return expected is actual
    if isinstance(expected, int | float) and isinstance(actual, int | float):
        return expected == actual or abs(expected - actual) <= tolerance
    return expected == actual


def _flat(data: object) -> object:
    if isinstance(data, list) and data and all(isinstance(row, list) for row in data):
        return _flat([item for row in data for item in row])
    return data


def _by_name(tensors: object) -> dict[str, object]:
    if not isinstance(tensors, list):
        return {}
    is_named = all(isinstance(tensor, dict) and "name" in tensor for tensor in tensors)
    return {str(tensor["name"]): tensor for tensor in tensors} if is_named else {}


def _quote(value: object) -> str:
    return json.dumps(value)[:_QUOTED_VALUE_CHARACTERS]
