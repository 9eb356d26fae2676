"""Sends requests to a model, and explains its errors."""

import contextlib
import functools
import json
import math
import os
import random
import re
import time
from collections.abc import Generator, Iterator
from dataclasses import dataclass, replace
from http import HTTPStatus
from urllib.parse import quote

import urllib3

from npuserve.api.base import Json
from npuserve.cli.commands.infer import tensors
from npuserve.cli.commands.infer.payload import Body, Payload
from npuserve_runtime.contract.config import API_KEY_VARIABLE
from npuserve_runtime.contract.failure import CommandError
from npuserve_runtime.sidecar import stream

_QUOTED_CHARACTERS = 1000
_PIECE_BYTES = 1 << 16
_INFER_ROUTE = re.compile(r"/?(v2/models/.+)/infer")
_BUSY = (HTTPStatus.TOO_MANY_REQUESTS, HTTPStatus.BAD_GATEWAY, HTTPStatus.SERVICE_UNAVAILABLE)
_JSON = {"Content-Type": "application/json"}
_FIRST_PAUSE_SECONDS = 0.1
_LONGEST_PAUSE_SECONDS = 2.0


@dataclass(frozen=True)
class Answer:
    status: int
    headers: urllib3.HTTPHeaderDict
    body: bytes
    # In place of the body: a stream of events, in pieces as they come. Raises CommandError.
    events: Generator[bytes, None, None] | None = None

    @property
    def request_id(self) -> str | None:
        return self.headers.get("X-Request-Id")

    def without_binary_tensors(self) -> "Answer":
        headers = self.headers.copy()
        if not (json_length := headers.pop(tensors.JSON_LENGTH, None)):
            return self
        headers["Content-Type"] = "application/json"
        document = tensors.decode_answer(self.body, json_length)
        text = json.dumps(document, separators=(",", ":"), ensure_ascii=False)
        return replace(self, headers=headers, body=text.encode(errors="backslashreplace"))


class RefusedError(CommandError):
    """The server answered with an error."""

    def __init__(self, method: str, path: str, answer: Answer) -> None:
        self.answer, self.text = answer, _error_text(answer.body)
        which = f" (request {answer.request_id})" if answer.request_id else ""
        message = f"{method} {path} got HTTP {answer.status}: {self.text}{which}"
        super().__init__(message + _advice(answer.status, path))


class DisconnectedError(CommandError):
    """No connection could be made, or it broke."""


class Client:
    """Sends each request once."""

    def __init__(
        self, url: str, name: str, path: str | None, timeout: float, connections: int = 1
    ) -> None:
        self._url, self._path, self._timeout = url.rstrip("/"), path, timeout
        named = _INFER_ROUTE.fullmatch(path or "")
        self._is_protocol = named is not None or not path
        self._model_path = f"/{named[1]}" if named else f"/v2/models/{quote(name, safe='')}"
        self._pool = urllib3.PoolManager(maxsize=connections)
        self._describe = functools.cache(self.get_json)

    def infer(self, payload: Payload) -> Answer:
        if not isinstance(payload, Body):
            model = self._describe(self._model_path)
            if not isinstance(model.get("inputs"), list):
                raise CommandError(
                    f"{self._model_path} does not list the model's inputs, which an array needs"
                )
            request = {"inputs": tensors.array_inputs(payload, model["inputs"])}
            return self._post_tensors(tensors.with_binary_data(request, model.get("outputs", [])))
        if payload.tensors and self._is_protocol and (binary := self._as_binary(payload.tensors)):
            return self._post_tensors(binary)
        route = self._path or (f"{self._model_path}/infer" if payload.tensors else "/")
        return self._call("POST", route, payload.data, {"Content-Type": payload.content_type})

    def post_json(self, path: str, data: bytes) -> Answer:
        return self._call("POST", path, data, _JSON)

    def post_for_events(self, path: str, data: bytes) -> Answer:
        """The server may answer with a whole body all the same."""
        with self._explaining_silence(path):
            reply = self._send("POST", path, data, _JSON)
            if reply.headers.get("Content-Type", "").startswith(stream.CONTENT_TYPE):
                return Answer(reply.status, reply.headers, b"", self._pieces(reply))
            return Answer(reply.status, reply.headers, reply.data)

    def _pieces(self, reply: urllib3.BaseHTTPResponse) -> Generator[bytes, None, None]:
        try:
            while piece := reply.read1(_PIECE_BYTES):
                yield piece
        except urllib3.exceptions.ReadTimeoutError as error:
            raise CommandError(f"nothing more came for {self._timeout:g}s") from error
        except urllib3.exceptions.HTTPError as error:
            raise DisconnectedError("the connection broke") from error
        finally:
            # This is what tells the engine to stop generating.
            reply.close()

    def _as_binary(self, request: Json) -> Json | None:
        """None where the request needs no binary data, or the server takes none."""
        try:
            outputs = self._describe(self._model_path).get("outputs", [])
            binary = tensors.with_binary_data(request, outputs)
            extensions = [] if binary == request else self._describe("/v2").get("extensions")
        except RefusedError as refusal:
            if refusal.answer.status in _BUSY:
                raise
            # A gateway may pass on only the infer route.
            return None
        return binary if "binary_tensor_data" in (extensions or []) else None

    def _post_tensors(self, request: Json) -> Answer:
        route = self._path or f"{self._model_path}/infer"
        return self._call("POST", route, *tensors.encode_request(request)).without_binary_tensors()

    def get_json(self, path: str) -> Json:
        body = self._call("GET", path, None, {}).body
        with contextlib.suppress(ValueError):
            if isinstance(document := json.loads(body), dict):
                return document
        return {}

    def _call(self, method: str, path: str, data: bytes | None, headers: dict[str, str]) -> Answer:
        with self._explaining_silence(path):
            reply = self._send(method, path, data, headers)
            return Answer(reply.status, reply.headers, reply.data)

    def _send(
        self, method: str, path: str, data: bytes | None, headers: dict[str, str]
    ) -> urllib3.BaseHTTPResponse:
        """Returns a success, whose body is still to be read."""
        if api_key := os.environ.get(API_KEY_VARIABLE, "").strip():
            headers = headers | {"Authorization": f"Bearer {api_key}"}
        reply = self._pool.request(
            method,
            self._address(path),
            data,
            headers=headers,
            retries=False,
            timeout=self._timeout or None,
            preload_content=False,
        )
        if reply.status >= HTTPStatus.MULTIPLE_CHOICES:
            raise RefusedError(method, path, Answer(reply.status, reply.headers, reply.data))
        return reply

    def _address(self, path: str) -> str:
        return f"{self._url}/{path.lstrip('/')}"

    @contextlib.contextmanager
    def _explaining_silence(self, path: str) -> Iterator[None]:
        try:
            yield
        except urllib3.exceptions.ReadTimeoutError as error:
            message = f"no answer came within {self._timeout:g}s. Give a longer --timeout."
            raise CommandError(message) from error
        except (urllib3.exceptions.HTTPError, ValueError) as error:
            cause = getattr(error.__cause__, "strerror", None) or error
            raise DisconnectedError(f"no answer from {self._address(path)}: {cause}") from error


class RetryingClient(Client):
    """Sends a request again, for up to the timeout, while the server is busy or is replaced."""

    # Until then, a failure to connect means a wrong address.
    _has_answered = False
    # When the server has served nobody for the whole timeout, no request waits for it again.
    _failing_since = math.inf

    def _call(self, method: str, path: str, data: bytes | None, headers: dict[str, str]) -> Answer:
        first_failure, pause = math.inf, _FIRST_PAUSE_SECONDS
        while True:
            try:
                answer = super()._call(method, path, data, headers)
            except RefusedError as refusal:
                self._has_answered = True
                if refusal.answer.status not in _BUSY:
                    self._failing_since = math.inf
                    raise
                first_failure = min(first_failure, time.monotonic())
                asked = refusal.answer.headers.get("Retry-After", "")
                if not self._pause(first_failure, float(asked) if asked.isdecimal() else pause):
                    raise
            except DisconnectedError:
                first_failure = min(first_failure, time.monotonic())
                if not (self._has_answered and self._pause(first_failure, pause)):
                    raise
            else:
                self._has_answered, self._failing_since = True, math.inf
                return answer
            pause = min(2 * pause, _LONGEST_PAUSE_SECONDS)

    def _pause(self, first_failure: float, seconds: float) -> bool:
        """Whether there was time left to do so."""
        now = time.monotonic()
        self._failing_since = min(self._failing_since, now)
        left = min(first_failure, self._failing_since) + (self._timeout or math.inf) - now
        if left > 0:
            # At random, or all that a full queue sent away would come back together.
            time.sleep(min(max(seconds, _FIRST_PAUSE_SECONDS) * random.uniform(1, 1.5), left))
        return left > 0


def _error_text(data: bytes) -> str:
    try:
        error = json.loads(data)["error"]
        # OpenAI's API puts the message in an object.
        is_object = isinstance(error, dict) and "message" in error
        return str(error["message"] if is_object else error)[:_QUOTED_CHARACTERS]
    except (ValueError, KeyError, TypeError, RecursionError):
        return data.decode(errors="replace").strip()[:_QUOTED_CHARACTERS]


def _advice(status: int, path: str) -> str:
    if status == HTTPStatus.UNAUTHORIZED:
        return f"\nPut the model's API key in the variable {API_KEY_VARIABLE}."
    if path == "/" and status in (HTTPStatus.NOT_FOUND, HTTPStatus.METHOD_NOT_ALLOWED):
        return '\nSend a .npy file or JSON with "inputs", or name the route with --path.'
    return ""
