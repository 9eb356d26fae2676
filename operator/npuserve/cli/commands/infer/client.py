"""Sends one request to a model, and prints the answer or explains the error."""

import json
import os
import sys
from functools import partial
from http import HTTPStatus
from urllib.parse import quote

import urllib3

from npuserve.cli import terminal
from npuserve.cli.commands.infer.arrays import tensor_request
from npuserve.cli.commands.infer.payload import Arrays, Body
from npuserve.cli.output import print_data
from npuserve_runtime.contract.config import API_KEY_VARIABLE
from npuserve_runtime.contract.failure import CommandError

_QUOTED_CHARACTERS = 1000


def infer(url: str, name: str, payload: Body | Arrays, path: str | None, timeout: float) -> bytes:
    call = partial(_call, url, timeout)
    model_path = f"/v2/models/{quote(name, safe='')}"
    infer_path = f"{model_path}/infer"
    if isinstance(payload, Body):
        route = path or (infer_path if payload.has_tensors else "/")
        return call("POST", route, payload.data, {"Content-Type": payload.content_type})
    try:
        inputs = json.loads(call("GET", model_path, None, {}))["inputs"]
    except (ValueError, KeyError, TypeError):
        message = f"{model_path} does not list the model's inputs, which an array needs"
        raise CommandError(message) from None
    data, json_length = tensor_request(payload, inputs)
    headers = {
        "Content-Type": "application/octet-stream",
        "Inference-Header-Content-Length": str(json_length),
    }
    return call("POST", path or infer_path, data, headers)


def _call(
    server: str, timeout: float, method: str, path: str, data: bytes | None, headers: dict[str, str]
) -> bytes:
    if api_key := os.environ.get(API_KEY_VARIABLE, "").strip():
        headers = headers | {"Authorization": f"Bearer {api_key}"}
    url = f"{server.rstrip('/')}/{path.lstrip('/')}"
    try:
        answer = urllib3.request(
            method, url, body=data, headers=headers, retries=False, timeout=timeout or None
        )
    except urllib3.exceptions.ReadTimeoutError as error:
        message = f"no answer came within {timeout:g}s. Give a longer --timeout."
        raise CommandError(message) from error
    except (urllib3.exceptions.HTTPError, ValueError) as error:
        cause = getattr(error.__cause__, "strerror", None) or error
        raise CommandError(f"no answer from {url}: {cause}") from error
    if answer.status >= HTTPStatus.MULTIPLE_CHOICES:
        message = f"{method} {path} got HTTP {answer.status}: {_error_text(answer.data)}"
        raise CommandError(message + _advice(answer.status, path))
    return answer.data


def _error_text(data: bytes) -> str:
    try:
        return str(json.loads(data)["error"])[:_QUOTED_CHARACTERS]
    except (ValueError, KeyError, TypeError, RecursionError):
        return data.decode(errors="replace").strip()[:_QUOTED_CHARACTERS]


def _advice(status: int, path: str) -> str:
    if status == HTTPStatus.UNAUTHORIZED:
        return f"\nPut the model's API key in the variable {API_KEY_VARIABLE}."
    if path == "/" and status in (HTTPStatus.NOT_FOUND, HTTPStatus.METHOD_NOT_ALLOWED):
        return '\nSend a .npy file or JSON with "inputs", or name the route with --path.'
    return ""


def print_answer(answer: bytes, output: str | None) -> None:
    """A pipe or a file gets the bytes unchanged."""
    if output:
        try:
            print_data(json.loads(answer), output)
        except ValueError:
            raise CommandError("the answer is not JSON. Leave -o out.") from None
    elif not sys.stdout.isatty():
        sys.stdout.buffer.write(answer)
        sys.stdout.buffer.flush()
    else:
        try:
            print(answer.decode().removesuffix("\n"))
        except UnicodeDecodeError:
            terminal.show_notes([f"the answer is {len(answer)} bytes of data. Send it to a file."])
