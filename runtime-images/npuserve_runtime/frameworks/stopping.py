"""SIGTERM, as something that a wrapper's main loop can wait for."""

import os
import signal
import time
from types import FrameType


def exit_on_sigterm() -> None:
    """For start-up, when there is nothing to drain. Process 1 would ignore the signal."""
    signal.signal(signal.SIGTERM, lambda *_: os._exit(0))


class StopSignal:
    """Make it after the framework has started, since both frameworks set handlers of their own."""

    def __init__(self) -> None:
        self.received = False
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, self._receive)

    def wait(self, seconds: float) -> bool:
        # Polled, because setting an Event from a signal handler can deadlock.
        deadline = time.monotonic() + seconds
        while not self.received and time.monotonic() < deadline:
            time.sleep(0.05)
        return self.received

    def _receive(self, number: int, frame: FrameType | None) -> None:
        self.received = True
