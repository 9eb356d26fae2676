"""The API that a model's own Python is written to.

Worker processes import this under Python 3.8, and the operator's image has no NumPy.
"""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any


class BadRequest(Exception):
    """The caller's input is at fault. That request alone gets a 400 with this message."""


@dataclass(frozen=True)
class Tensor:
    """An input or output. `dims` leaves the rows out, and -1 is a size that varies."""

    name: str
    datatype: str
    dims: Sequence[int] = ()


@dataclass(frozen=True)
class Request:
    """One `POST /`. Header names are lower case."""

    body: bytes
    headers: Mapping[str, str] = field(default_factory=dict)
    query: Mapping[str, str] = field(default_factory=dict)
    # For `preprocess` to leave things in for `postprocess`, such as an image's original size.
    state: dict[str, Any] = field(default_factory=dict)

    def text(self) -> str:
        try:
            return self.body.decode()
        except UnicodeDecodeError as error:
            raise BadRequest(f"the body is not UTF-8 text: {error}") from None

    def json(self) -> Any:
        try:
            return json.loads(self.body)
        except (ValueError, RecursionError) as error:
            raise BadRequest(f"the body is not JSON: {error}") from None

    def image(self, mode: str = "RGB") -> Any:
        """The body as an upright Pillow image."""
        import io

        from PIL import Image, ImageOps, UnidentifiedImageError

        try:
            with Image.open(io.BytesIO(self.body)) as image:
                return ImageOps.exif_transpose(image).convert(mode)
        except UnidentifiedImageError:
            raise BadRequest("the body is not an image in a known format") from None
        except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
            raise BadRequest(f"the image cannot be decoded: {error}") from None


@dataclass(frozen=True)
class Response:
    """What `postprocess` returns to choose the content type itself."""

    body: bytes
    content_type: str = "application/octet-stream"


class Handler:
    """Python around a model, or in its place. Every method is optional.

    `preprocess` and `postprocess` see one request, and run for several requests at once in
    threads. `predict` sees one batch at a time.
    """

    # Set before `load`: the folder that holds the handler, and `runtime.parameters`.
    directory: Path
    parameters: Mapping[str, str]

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
