"""Ends uploads and replies that stall, on one timer for all of them."""

import asyncio
import math
from collections.abc import Callable
from dataclasses import dataclass

from npuserve_runtime.protocol.errors import UploadStalled

# A transfer that moves may last this many times the longest pause.
_LONGEST_IN_PAUSES = 20
_FEWEST_TICKS_IN_A_PAUSE = 4


@dataclass(slots=True)
class Transfer:
    # The bytes that it holds, which change while it moves. None once it is over.
    measure: Callable[[], int | None]
    abort: Callable[[], object]
    # The bytes further along its way, which may have to move for long before its own do.
    ahead: Callable[[], int]
    last_position: int | None = None
    # Ticks and not time, so that a pause of the server's own is held against no caller.
    ticks: int = 0
    idle_ticks: int = 0

    def position(self) -> int | None:
        size = self.measure()
        return None if size is None else size + self.ahead()


class Watchdog:
    def __init__(self, timeout: float, max_transfers: float = math.inf) -> None:
        """`timeout` is the longest pause in seconds, or 0 for no limit."""
        self._timeout, self._max_transfers = timeout, max_transfers
        self._period = min(1, timeout / _FEWEST_TICKS_IN_A_PAUSE) or 1
        self._ticking = False
        self.transfers: dict[object, Transfer] = {}

    def watch(
        self,
        key: object,
        measure: Callable[[], int | None],
        abort: Callable[[], object],
        ahead: Callable[[], int] = lambda: 0,
    ) -> None:
        """A key that is already watched keeps its clocks. One too many ends the oldest."""
        if key not in self.transfers:
            if len(self.transfers) >= self._max_transfers:
                self.abort(next(iter(self.transfers)))
            transfer = self.transfers[key] = Transfer(measure, abort, ahead)
            transfer.last_position = transfer.position()
            if not self._ticking:
                self._ticking = True
                asyncio.get_running_loop().call_later(self._period, self._tick)

    def forget(self, key: object) -> None:
        self.transfers.pop(key, None)

    def abort(self, key: object) -> None:
        if transfer := self.transfers.pop(key, None):
            transfer.abort()

    def upload_error(self) -> UploadStalled:
        crowded = f", or was the oldest of {self._max_transfers} unfinished ones"
        return UploadStalled(
            f"the upload paused for {self._timeout:g} s, or took "
            f"{self._timeout * _LONGEST_IN_PAUSES:g} s in all (NPUSERVE_TRANSFER_TIMEOUT)"
            f"{crowded if self._max_transfers < math.inf else ''}"
        )

    def _tick(self) -> None:
        self._ticking = bool(self.transfers)
        if self._ticking:
            asyncio.get_running_loop().call_later(self._period, self._tick)
        for key, transfer in list(self.transfers.items()):
            position = transfer.position()
            has_moved = position != transfer.last_position
            transfer.idle_ticks = 0 if has_moved else transfer.idle_ticks + 1
            transfer.last_position, transfer.ticks = position, transfer.ticks + 1
            ticks = max(transfer.idle_ticks, transfer.ticks / _LONGEST_IN_PAUSES)
            if position is None:
                self.forget(key)
            elif 0 < self._timeout < ticks * self._period:
                self.abort(key)
