"""Sends many inputs at once, and writes one result for each in the inputs' order."""

import collections
import contextlib
import json
import os
import sys
import threading
from collections.abc import Callable, Iterator
from multiprocessing.pool import AsyncResult, ThreadPool
from pathlib import Path
from typing import Any, TextIO

from npuserve.api.base import Json
from npuserve.cli import streams, terminal
from npuserve.cli.commands.infer.client import Answer, RefusedError
from npuserve.cli.commands.infer.payload import Payload, with_content_type
from npuserve.cli.commands.infer.sources import Folder, Input, Lines
from npuserve.cli.commands.infer.tensors import text_or_base64
from npuserve.cli.manifests.dialect import to_yaml
from npuserve_runtime.contract.failure import CommandError

# For each connection, how many results may wait in memory behind a slow one.
_RESULTS_AHEAD = 8


class _Results:
    def __init__(self, file: TextIO, as_yaml: bool, show: Callable[[int, int], None]) -> None:
        self._file, self._as_yaml, self._show = file, as_yaml, show
        self._writing = threading.Lock()
        self._is_closed = False
        self.written = self.failed = 0

    def write(self, scoring: "AsyncResult[Json]") -> None:
        result = scoring.get()
        text = f"---\n{to_yaml(result)}" if self._as_yaml else f"{json.dumps(result)}\n"
        with self._writing:
            if self._is_closed:
                return
            # If this write fails, no later one may leave a gap.
            self._is_closed = True
            self._file.write(text)
            self._file.flush()
            self._is_closed = False
            self.written += 1
            self.failed += result["error"] is not None
            self._show(self.written, self.failed)

    def close(self) -> None:
        """Waits for the line that is being written."""
        with self._writing:
            self._is_closed = True


def score(
    infer: Callable[[Payload], Answer],
    source: Folder | Lines,
    content_type: str | None,
    concurrency: int,
    output: Path | None,
    as_yaml: bool,
) -> None:
    """Raises CommandError at the end if an input failed."""
    try:
        with contextlib.ExitStack() as cleanup:
            # Earlier results stay until there is an input.
            file = output and cleanup.enter_context(output.open("a", encoding="utf-8"))
            own_file = _status(file or sys.stdout)
            show = cleanup.enter_context(_progress_bar(source, own_file))
            results = _Results(file or sys.stdout, as_yaml, show)
            # Ctrl-C waits for no thread of these pools, and interrupts only the main thread.
            senders = cleanup.enter_context(ThreadPool(concurrency))
            writer = cleanup.enter_context(ThreadPool(1))
            cleanup.callback(results.close)
            unwritten: collections.deque[AsyncResult[None]] = collections.deque()
            for number, each in enumerate(source.inputs(own_file)):
                if number == 0 and output and output.is_file():
                    os.truncate(output, 0)
                scoring = senders.apply_async(_score_one, (infer, each, content_type))
                unwritten.append(writer.apply_async(results.write, (scoring,)))
                if len(unwritten) >= _RESULTS_AHEAD * concurrency:
                    unwritten.popleft().get()
            for writing in unwritten:
                writing.get()
    except BrokenPipeError:
        raise  # The reader has seen enough, and Click ends quietly.
    except OSError as error:
        raise CommandError(f"cannot write {output or 'the results'}: {error.strerror}") from error
    if not results.written:
        raise CommandError(f"{source.path or 'standard input'} holds no input")
    if results.failed:
        raise CommandError(
            f"{results.failed} of {terminal.counted(results.written, 'input')} failed"
        )


def _score_one(infer: Callable[[Payload], Answer], given: Input, content_type: str | None) -> Json:
    answer, output, error = None, None, None
    try:
        answer = infer(with_content_type(given.read(), content_type))
        output = _as_data(answer.without_binary_tensors())
    except RefusedError as refusal:
        answer, error = refusal.answer, refusal.text
    except CommandError as failure:
        error = failure.message
    return {
        "input": given.label,
        "status": answer and answer.status,
        "requestId": answer and answer.request_id,
        "output": output,
        "error": error,
    }


def _as_data(answer: Answer) -> Any:
    if "json" in answer.headers.get("Content-Type", ""):
        with contextlib.suppress(ValueError, RecursionError):
            return json.loads(answer.body)
    return text_or_base64(answer.body)


def _status(file: TextIO) -> os.stat_result | None:
    with contextlib.suppress(OSError):
        return os.fstat(file.fileno())
    return None


@contextlib.contextmanager
def _progress_bar(
    source: Folder | Lines, own_file: os.stat_result | None
) -> Iterator[Callable[[int, int], None]]:
    """Yields a function that takes the numbers of inputs done and failed."""
    if not sys.stderr.isatty():
        yield lambda done, failed: None
        return
    from rich import console, progress

    with progress.Progress(
        progress.BarColumn(),
        progress.MofNCompleteColumn(),
        progress.TextColumn("{task.description}"),
        progress.TimeRemainingColumn(elapsed_when_finished=True),
        console=console.Console(file=streams.unfiltered(sys.stderr), soft_wrap=True),
        # On a terminal, the results scroll by above the bar.
        redirect_stdout=sys.stdout.isatty(),
        redirect_stderr=False,
    ) as bar:
        task = bar.add_task("", total=None)
        # A pipe can be read only once.
        if source.path and (source.path.is_dir() or source.path.is_file()):
            bar.update(task, total=sum(1 for _ in source.inputs(own_file)))
        yield lambda done, failed: bar.update(task, completed=done, description=f"{failed} failed")
