"""Progress bars for transfers. Not in `terminal`, so that Rich is imported only to draw them."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager

from npuserve.cli import streams
from npuserve_runtime.artifacts.progress import TransferProgress


class _Bars(TransferProgress):
    def __init__(self) -> None:
        from rich import console, progress

        self.display = progress.Progress(
            progress.TextColumn("{task.description}"),
            progress.BarColumn(),
            progress.DownloadColumn(binary_units=True),
            progress.TransferSpeedColumn(),
            progress.TimeRemainingColumn(),
            console=console.Console(file=streams.unfiltered(sys.stderr)),
        )

    def start(self, step: str, total_bytes: int | None) -> None:
        self._task = self.display.add_task(step, total=total_bytes)

    def advance(self, size: int) -> None:
        self.display.advance(self._task, size)


@contextmanager
def transfer_bars() -> Iterator[TransferProgress]:
    """Draws on a terminal, and keeps quiet in a log."""
    if not sys.stderr.isatty():
        yield TransferProgress()
        return
    bars = _Bars()
    with bars.display:
        # While it draws, Rich puts streams of its own in place of ours.
        streams.strip_terminal_codes()
        yield bars
