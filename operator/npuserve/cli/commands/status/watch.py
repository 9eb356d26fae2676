"""`status --watch`: redraws on a terminal, and prints each change anywhere else."""

import time
from collections.abc import Callable, Iterator
from typing import TypeVar

from rich.console import Group
from rich.live import Live
from rich.table import Table
from rich.text import Text

from npuserve.cli import terminal
from npuserve_runtime.contract.failure import Failure
from npuserve_runtime.contract.reasons import Reason

Seen = TypeVar("Seen")
Parts = list[Text | Table]

_POLL_SECONDS = 1
# An API server that restarts, or a laptop that changes networks, should not end a watch.
_PATIENCE_SECONDS = 30


def readings(
    read: Callable[[], Seen], is_final: Callable[[Seen], bool], timeout: float | None
) -> Iterator[Seen]:
    """At least one, and the last is final unless the time ran out."""
    started = time.monotonic()
    seen, seen_at = read(), started
    yield seen
    while not is_final(seen) and not (timeout and time.monotonic() - started >= timeout):
        time.sleep(_POLL_SECONDS)
        try:
            seen, seen_at = read(), time.monotonic()
        except Failure as failure:
            if (
                failure.reason != Reason.NO_CLUSTER
                or time.monotonic() - seen_at > _PATIENCE_SECONDS
            ):
                raise
        yield seen


def redraw(source: Iterator[Seen], draw: Callable[[Seen], Parts]) -> Seen:
    with Live(console=terminal.console(), auto_refresh=False, transient=True) as screen:
        for seen in source:
            screen.update(Group(*draw(seen)), refresh=True)
    return seen


def print_changes(
    source: Iterator[Seen], key: Callable[[Seen], object], show: Callable[[Seen], None]
) -> Seen:
    shown = None
    for seen in source:
        if key(seen) != shown:
            shown = key(seen)
            show(seen)
    return seen
