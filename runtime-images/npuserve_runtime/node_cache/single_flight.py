"""Lets one pod download an artifact while the others on the node wait for it."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

# Taking turns only saves traffic. After this long a pod downloads for itself, which is safe.
_MAX_WAIT_SECONDS = 30 * 60


class Turns:
    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._taken: set[tuple[str, str]] = set()

    @contextmanager
    def take(self, namespace: str, digest: str) -> Iterator[None]:
        key = (namespace, digest)
        with self._changed:
            self._changed.wait_for(lambda: key not in self._taken, _MAX_WAIT_SECONDS)
            self._taken.add(key)
        try:
            yield
        finally:
            with self._changed:
                self._taken.discard(key)
                self._changed.notify_all()
