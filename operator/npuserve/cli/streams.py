"""Strips terminal codes from all that a command prints, whichever code does the printing."""

import io
import sys
from collections.abc import Iterable
from typing import Any, TextIO

from npuserve.terminal_codes import without_terminal_codes


class _PlainStream:
    def __init__(self, stream: TextIO) -> None:
        # Click writes around a stream whose encoding is ASCII or unknown, straight to its buffer.
        if isinstance(stream, io.TextIOWrapper) and stream.encoding == "ascii":
            stream.reconfigure(encoding="utf-8", errors=stream.errors)
        self.encoding = stream.encoding or "utf-8"
        self.unfiltered = stream

    def write(self, text: str) -> int:
        self.unfiltered.write(without_terminal_codes(text))
        return len(text)

    def writelines(self, lines: Iterable[str]) -> None:
        self.write("".join(lines))

    def __getattr__(self, name: str) -> Any:
        return getattr(self.unfiltered, name)


def strip_terminal_codes() -> None:
    """Lasts beyond the command, so that it covers a traceback too."""
    for name in ("stdout", "stderr"):
        stream = getattr(sys, name)
        if stream is not None and not isinstance(stream, _PlainStream):
            setattr(sys, name, _PlainStream(stream))


def unfiltered(stream: TextIO) -> TextIO:
    """For our own colours and redrawing. The caller strips the text that it shows."""
    return stream.unfiltered if isinstance(stream, _PlainStream) else stream
