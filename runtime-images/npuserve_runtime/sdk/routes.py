"""Routes that a handler declares. Worker processes import this under Python 3.8."""

from __future__ import annotations

import inspect
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

_Method = TypeVar("_Method", bound="Callable[..., Any]")

_MARK = "_npuserve_routes"
# One parameter to a segment, so that a path splits in only one way.
_SEGMENT = re.compile(r"([^{}?#]*)(?:\{([A-Za-z_]\w*)(:path)?\}([^{}?#]*))?")


@dataclass(frozen=True)
class DeclaredRoute:
    method: str
    path: str
    # The name of the handler's method.
    name: str


def route(path: str, *, methods: Sequence[str] = ("GET",)) -> Callable[[_Method], _Method]:
    """Has a method of a handler answer `path`. It takes the request, and returns the reply.

    `{name}` in the path matches within one segment, and a final `{name:path}` matches the rest.
    """
    path_pattern(path)
    names = [methods] if isinstance(methods, str) else list(methods)
    if not names or not all(re.fullmatch("[A-Za-z-]+", str(name)) for name in names):
        raise ValueError(f"the route {path} needs methods such as ['GET', 'POST'], not {methods!r}")

    def mark(function: _Method) -> _Method:
        own = [(name.upper(), path) for name in names]
        setattr(function, _MARK, own + getattr(function, _MARK, []))
        return function

    return mark


def path_pattern(path: object) -> re.Pattern[str]:
    if not isinstance(path, str) or not path.startswith("/"):
        raise ValueError(f'a route needs a path that starts with /, as in @route("/a"): {path!r}')
    segments, parts = path.split("/"), []
    for place, segment in enumerate(segments, 1):
        match = _SEGMENT.fullmatch(segment)
        if not match or (match[3] and (match[4] or place < len(segments))):
            raise ValueError(
                f"the route {path} cannot have the segment {segment!r}. A segment holds text and at"
                " most one {name}, only the end may be a {name:path}, and a query is no part of it"
            )
        before, name, rest, after = match.groups("")
        parameter = name and f"(?P<{name}>{'.*' if rest else '[^/]+'})"
        parts.append(re.escape(before) + parameter + re.escape(after))
    try:
        return re.compile("/".join(parts), re.DOTALL)
    except re.error:
        raise ValueError(f"the route {path} needs another name for each parameter") from None


def declared_routes(cls: type) -> Iterator[DeclaredRoute]:
    """In the order of the source, with those of a subclass first."""
    declared = set()
    for owner in cls.__mro__:
        for name, value in vars(owner).items():
            inner = value.__func__ if isinstance(value, (staticmethod, classmethod)) else None
            # Statically, since an attribute may be a proxy that answers to any name.
            marks = [m for each in (value, inner) for m in inspect.getattr_static(each, _MARK, ())]
            if marks and name not in declared:
                declared.add(name)
                yield from (DeclaredRoute(verb, path, name) for verb, path in dict.fromkeys(marks))
