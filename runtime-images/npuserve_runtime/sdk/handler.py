"""The API that a model's own Python is written to.

Worker processes import this under Python 3.8, and the operator's image has no NumPy.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from npuserve_runtime.sdk import bounded_json
from npuserve_runtime.sdk.errors import BadRequest as BadRequest
from npuserve_runtime.sdk.forms import Fields, File, read_files, read_texts
from npuserve_runtime.sdk.images import decode_image
from npuserve_runtime.sdk.images.memory import Lifetime
from npuserve_runtime.sdk.uploads import find_image


@dataclass(frozen=True)
class Tensor:
    """An input or output. `dims` leaves the rows out, and -1 is a size that varies."""

    name: str
    datatype: str
    dims: Sequence[int] = ()


@dataclass(frozen=True)
class Request:
    """One `POST /`, or one request to a route. Header names are lower case."""

    body: bytes
    headers: Mapping[str, str] = field(default_factory=dict)
    query: Mapping[str, str] = field(default_factory=dict)
    # For `preprocess` to leave things in for `postprocess`, such as an image's original size.
    state: dict[str, Any] = field(default_factory=dict)
    method: str = "POST"
    path: str = "/"
    # What stood for each `{name}` in the path of a route.
    path_params: Mapping[str, str] = field(default_factory=dict)
    # As in the answer's `X-Request-Id`.
    id: str = ""

    @cached_property
    def _lifetime(self) -> Lifetime:
        return Lifetime()

    def text(self) -> str:
        try:
            return self.body.decode()
        except UnicodeDecodeError as error:
            raise BadRequest(f"the body is not UTF-8 text: {error}") from None

    def json(self) -> Any:
        try:
            return bounded_json.loads(self.body)
        except bounded_json.TooManyValues as error:
            raise BadRequest(str(error)) from None
        except ValueError as error:
            raise BadRequest(f"the body is not JSON: {error}") from None

    def files(self) -> Fields[File]:
        """The files of a multipart form, by the name of their field."""
        return read_files(self.body, self.headers.get("content-type", ""), self._lifetime)

    def form(self) -> Fields[str]:
        """The plain fields of a multipart or URL-encoded form."""
        return read_texts(self.body, self.headers.get("content-type", ""))

    def image(
        self,
        mode: str | None = "RGB",
        *,
        field: str | None = None,
        min_size: int | tuple[int, int] | None = None,
    ) -> Any:
        """The image in a bare, multipart, base64 or JSON body, as an upright Pillow image.

        A `mode` of None keeps the file's own depth. `field` says which of several images is meant.
        With `min_size`, a large image may come reduced, but never below that width and height.
        `info["original_size"]` is its size before that.
        """
        data = find_image(self.body, self.headers.get("content-type", ""), field, self._lifetime)
        return decode_image(data, mode, min_size)


@dataclass(frozen=True)
class Response:
    """A reply with its own content type, status or headers.

    Text is sent as UTF-8, and a dict or a list as JSON.
    """

    body: Any
    content_type: str = "application/octet-stream"
    status: int = 200
    headers: Mapping[str, str] = field(default_factory=dict)


class Handler:
    """Python around a model, or in its place. Every method is optional.

    `preprocess`, `postprocess` and routes see one request, and run for several requests at once
    in threads. `predict` sees one batch at a time.
    """

    # Set before `load`: the folder that holds the handler, and `runtime.parameters`.
    directory: Path
    parameters: Mapping[str, str]
    # For routes: runs the model on what `preprocess` could return, and gives the outputs by name.
    # No method, which would hide an `infer` that the handler inherits from another class.
    infer: Callable[[Any], dict[str, Any]]

    # The tensors of `predict`, unless the resource or a config.pbtxt declares them.
    inputs: Sequence[Tensor] = ()
    outputs: Sequence[Tensor] = ()

    def load(self) -> None:
        """Runs once, before the pod is ready."""

    def preprocess(self, request: Request) -> Any:
        """Turns a raw request into rows: `{input name: array or list of rows}`.

        A model with one input also takes the array alone.
        """
        raise NotImplementedError

    def predict(self, inputs: dict[str, Any]) -> Any:
        """Stands in for the model.

        Returns an array, a tuple of arrays, a dict of arrays, or a list with one item per row.
        """
        raise NotImplementedError

    def postprocess(self, outputs: dict[str, Any], request: Request) -> Any:
        """Turns the request's own rows into the reply: a `Response`, bytes, text or JSON data."""
        return outputs
