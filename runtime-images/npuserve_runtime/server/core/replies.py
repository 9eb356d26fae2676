"""Bounds the large replies that are being encoded, or that their callers have yet to read."""

from collections.abc import Callable

from npuserve_runtime.protocol.errors import Unavailable
from npuserve_runtime.server.core.watchdog import Watchdog

# Outputs of up to this size are encoded at once, and their callers' sockets have room for them.
SMALL_OUTPUT_BYTES = 16 << 10


class Replies:
    def __init__(self, timeout: float) -> None:
        self.max_held_bytes = self._held_bytes = 0
        self._unsent = Watchdog(timeout)

    def hold(self, size: int) -> None:
        """Until the reply is given to its connection. One alone is never refused."""
        if self._lacks_room(size):
            for key, reply in list(self._unsent.transfers.items()):
                if reply.idle_ticks > 1 and reply.position() == reply.last_position:
                    self._unsent.abort(key)
            if self._lacks_room(size):
                raise Unavailable(
                    f"the replies that are on their way out would exceed {self.max_held_bytes} "
                    "bytes; try again, or raise runtime.maxRequestBytes"
                )
        self._held_bytes += size

    def release(self, size: int) -> None:
        self._held_bytes -= size

    def watch(
        self,
        key: object,
        unsent: Callable[[], int],
        abort: Callable[[], object],
        ahead: Callable[[], int],
    ) -> None:
        """For a connection or stream that was given more than its caller has room for."""
        # A new reply on a busy stream has its own time.
        self._unsent.forget(key)
        self._unsent.watch(key, lambda: unsent() or None, abort, ahead)

    def _lacks_room(self, size: int) -> bool:
        unsent = sum([reply.measure() or 0 for reply in self._unsent.transfers.values()])
        return 0 < self._held_bytes + unsent > self.max_held_bytes - size
