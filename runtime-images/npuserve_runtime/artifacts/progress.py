"""How a transfer reports to whoever waits for it."""

import sys
import time

from npuserve_runtime.contract.sizes import format_size

_LOG_EVERY_SECONDS = 10


class TransferProgress:
    """Says nothing. `advance` is called from several threads."""

    def start(self, step: str, total_bytes: int | None) -> None:
        pass

    def advance(self, size: int) -> None:
        pass


class LoggedProgress(TransferProgress):
    """A line now and then, for a container's log."""

    def start(self, step: str, total_bytes: int | None) -> None:
        self._total = "an unknown size" if total_bytes is None else format_size(total_bytes)
        self._done = 0
        self._logged_at = time.monotonic()
        log(f"{step}: {self._total}")

    def advance(self, size: int) -> None:
        self._done += size
        if time.monotonic() - self._logged_at > _LOG_EVERY_SECONDS:
            self._logged_at = time.monotonic()
            log(f"{format_size(self._done)} of {self._total}")


def log(line: str) -> None:
    print(line, file=sys.stderr, flush=True)
