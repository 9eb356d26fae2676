"""The files and plain fields of a form."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, Mapping, TypeVar

from npuserve_runtime.sdk.errors import BadRequest, quoted
from npuserve_runtime.sdk.form_parts import MULTIPART, Part, media_type, read_parts
from npuserve_runtime.sdk.images import Upload, decode_image
from npuserve_runtime.sdk.images.memory import Lifetime

_T = TypeVar("_T")


@dataclass(frozen=True)
class File:
    """An uploaded file. `filename` is the caller's text, so it is no safe path."""

    body: bytes = field(repr=False)
    filename: str = ""
    content_type: str = "application/octet-stream"
    _request: Lifetime = field(default_factory=Lifetime, repr=False, compare=False)

    def image(
        self, mode: str | None = "RGB", *, min_size: int | tuple[int, int] | None = None
    ) -> Any:
        """As `Request.image`."""
        name = f"the file {quoted(self.filename)}"
        return decode_image(Upload(self.body, name, self._request), mode, min_size)


class _Missing(BadRequest, KeyError):
    """A 400 for the caller, and a missing key for `get`."""

    __str__ = Exception.__str__


class Fields(Mapping[str, _T]):
    """Values by the name of their field. `getlist` reads a field that may be sent many times."""

    def __init__(self, kind: str, pairs: Iterable[tuple[str, _T]]) -> None:
        self._kind = kind
        self._values: dict[str, list[_T]] = {}
        for name, value in pairs:
            self._values.setdefault(name, []).append(value)

    def getlist(self, name: str) -> list[_T]:
        return list(self._values.get(name, ()))

    def __getitem__(self, name: str) -> _T:
        if name not in self._values:
            raise _Missing(f"the form has no {self._kind} named {name!r}; it has {listed(self)}")
        values = self._values[name]
        if len(values) > 1:
            raise BadRequest(
                f"the form has {len(values)} {self._kind}s named {quoted(name)}; send one"
            )
        return values[0]

    def __contains__(self, name: object) -> bool:
        return name in self._values

    def __iter__(self) -> Iterator[str]:
        return iter(self._values)

    def __len__(self) -> int:
        return len(self._values)

    def __repr__(self) -> str:
        return f"Fields({self._values})"


def listed(names: Iterable[str]) -> str:
    """A caller's names, fit for a message."""
    every = list(names)
    return ", ".join(map(quoted, every[:8])) + ", ..." * (len(every) > 8) or "none"


def read_files(body: bytes, content_type: str, request: Lifetime) -> Fields[File]:
    if media_type(content_type) != MULTIPART:
        raise BadRequest(
            f"files must be sent as {MULTIPART}, as curl -F does, and the Content-Type is"
            f" {quoted(content_type)}"
        )
    files = (part for part in read_parts(body, content_type) if part.is_file)
    return Fields("file", ((part.name, _file(part, request)) for part in files))


def read_texts(body: bytes, content_type: str) -> Fields[str]:
    texts = (part for part in read_parts(body, content_type) if not part.is_file)
    return Fields("field", ((part.name, _text(part)) for part in texts))


def _file(part: Part, request: Lifetime) -> File:
    return File(part.body, part.filename or "", part.media_type or File.content_type, request)


def _text(part: Part) -> str:
    try:
        return part.body.decode(part.charset)
    except (ValueError, LookupError):
        raise BadRequest(
            f"the field {quoted(part.name)} is not text in {quoted(part.charset)}"
        ) from None
