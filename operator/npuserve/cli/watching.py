"""Reads the cluster again and again, and redraws a report on a terminal."""

import time
from collections.abc import Callable, Iterator
from typing import TypeVar

from rich.console import Group
from rich.live import Live

from npuserve.cli import terminal
from npuserve.cli.terminal import Parts
from npuserve_runtime.contract.failure import Failure, Reason

T = TypeVar("T")

_POLL_SECONDS = 1
# An API server that restarts, or a laptop that changes networks, should not end a watch.
_RECONNECT_TIMEOUT_SECONDS = 30


def poll(
    read: Callable[[], T], is_final: Callable[[T], bool], timeout: float | None
) -> Iterator[T]:
    """Yields at least once. The last result is final unless the time ran out."""
    started = time.monotonic()
    latest, read_at = read(), started
    yield latest
    while not is_final(latest) and not (timeout and time.monotonic() - started >= timeout):
        time.sleep(_POLL_SECONDS)
        try:
            latest, read_at = read(), time.monotonic()
        except Failure as failure:
            if (
                failure.reason != Reason.NO_CLUSTER
                or time.monotonic() - read_at > _RECONNECT_TIMEOUT_SECONDS
            ):
                raise
        yield latest


def redraw(source: Iterator[T], draw: Callable[[T], Parts], *, keeps_last: bool = False) -> T:
    with Live(console=terminal.console(), auto_refresh=False, transient=not keeps_last) as screen:
        for latest in source:
            screen.update(Group(*draw(latest)), refresh=True)
    return latest
