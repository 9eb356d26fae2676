"""How long to wait for a source, and when to try again."""

import os
import random
import threading
import time
from collections.abc import Callable
from typing import TypeVar

from npuserve_runtime.artifacts.errors import Transient
from npuserve_runtime.contract.durations import parse_duration
from npuserve_runtime.contract.failure import Failure

T = TypeVar("T")

_MAX_PAUSE_SECONDS = 4.0


def stall_timeout() -> float:
    """Seconds of silence after which a connection counts as dead."""
    return parse_duration(os.environ.get("NPUSERVE_STALL_TIMEOUT", "8s"))


class Patience:
    """Allows retries until `stalls` time-outs' worth of time has passed without progress."""

    def __init__(self, stalls: float, cancelled: threading.Event | None = None) -> None:
        self._seconds = stalls * stall_timeout()
        self._cancelled = cancelled or threading.Event()
        self.note_progress()

    def note_progress(self) -> None:
        self._since = time.monotonic()
        self._failures = 0

    def pause_or_give_up(self, fault: Transient) -> None:
        self._failures += 1
        waited = time.monotonic() - self._since
        if self._failures > 1 and waited > self._seconds:
            raise Failure(fault.reason, f"{fault} (tried {self._failures} times in {waited:.0f} s)")
        pause = min(0.05 * 2**self._failures, _MAX_PAUSE_SECONDS)
        self._cancelled.wait(pause * random.uniform(0.5, 1))


def with_retries(look_up: Callable[[], T]) -> T:
    """For look-ups. Gives up early, so that a wrong endpoint is reported within 20 s."""
    patience = Patience(stalls=1)
    while True:
        try:
            return look_up()
        except Transient as fault:
            patience.pause_or_give_up(fault)
