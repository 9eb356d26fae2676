"""Printing. Whatever comes from a cluster or a file is text: never markup, never control codes."""

import os
import shlex
import sys
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from rich.console import Console
from rich.table import Table
from rich.text import Text

from npuserve.cli import streams
from npuserve.terminal_codes import without_terminal_codes

# Through a pipe nothing is wrapped, so that grep finds whole sentences.
_PIPE_WIDTH = 100_000

Parts = list[Text | Table]


def console(*, stderr: bool = False) -> Console:
    stream = streams.unfiltered(sys.stderr if stderr else sys.stdout)
    return Console(
        file=stream,
        markup=False,
        emoji=False,
        highlight=False,
        width=None if stream.isatty() else _PIPE_WIDTH,
        color_system=None if os.environ.get("NO_COLOR") else "auto",
    )


def text(value: object, style: str = "") -> Text:
    return Text(without_terminal_codes(str(value)), style)


def table(headers: Sequence[str], rows: Iterable[Sequence[object]]) -> Table:
    """Columns as kubectl prints them."""
    grid = Table(box=None, pad_edge=False, header_style="bold", show_header=any(headers))
    for header in headers:
        grid.add_column(header, overflow="fold")
    for row in rows:
        grid.add_row(*(cell if isinstance(cell, Text) else text(cell) for cell in row))
    return grid


def show(*parts: Text | Table, stderr: bool = False) -> None:
    """Without the blanks that pad a table's last column."""
    screen = console(stderr=stderr)
    with screen.capture() as capture:
        for part in parts:
            screen.print(part)
    lines = (line.rstrip() for line in capture.get().splitlines())
    print(*lines, sep="\n", file=screen.file, flush=True)


def note(sentence: str) -> Text:
    return text(f"note: {sentence}", "dim")


def show_notes(notes: Iterable[str]) -> None:
    for each in notes:
        show(note(each), stderr=True)


def duration_text(seconds: float) -> str:
    """As kubectl prints an age."""
    whole = max(0, int(seconds))
    for unit, length in (("d", 86400), ("h", 3600), ("m", 60)):
        if whole >= 2 * length:
            return f"{whole // length}{unit}"
    return f"{whole}s"


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}" if count == 1 else f"{count} {noun}s"


def listed(words: list[str]) -> str:
    return " and ".join(filter(None, [", ".join(words[:-1]), *words[-1:]]))


def path_word(path: Path) -> str:
    """One argument, which no command takes for a flag."""
    return shlex.quote(f"./{path}" if str(path).startswith("-") else str(path))


def columns(rows: Sequence[Sequence[str]]) -> Iterator[str]:
    """Plain text that never wraps, since it mostly ends up in a log."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        cells = (cell.ljust(width) for cell, width in zip(row, widths, strict=True))
        yield "  ".join(cells).rstrip()
