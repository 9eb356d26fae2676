"""Wakes another thread."""

import os
import select
import weakref

_FD_SETSIZE = 1024
_LONGEST_WAIT = 3600.0


class Doorbell:
    """A pipe, because writing to one lets go of the interpreter lock.

    A thread that a `threading.Condition` wakes finds that lock taken, and goes back to sleep.
    """

    def __init__(self) -> None:
        self._reading, self._writing = os.pipe()
        for end in self._reading, self._writing:
            weakref.finalize(self, os.close, end).atexit = False

    def fileno(self) -> int:
        return self._reading

    def ring(self) -> None:
        os.write(self._writing, b"\0")

    def wait(self, timeout: float | None = None) -> None:
        """May return early."""
        if timeout is None or self._rings_within(min(timeout, _LONGEST_WAIT)):
            os.read(self._reading, 256)

    def _rings_within(self, timeout: float) -> bool:
        # `poll` rounds the timeout up to milliseconds, but `select` takes only low descriptors.
        if self._reading < _FD_SETSIZE:
            return bool(select.select([self._reading], [], [], timeout)[0])
        poller = select.poll()
        poller.register(self._reading, select.POLLIN)
        return bool(poller.poll(timeout * 1000))
