"""The log of a serving process: a line names its requests, and no caller's text can forge one."""

import contextlib
import logging
import re
import time
from collections.abc import Iterator, Sequence
from contextvars import ContextVar

# The requests that this thread or task works on. A batch has several.
REQUEST_IDS: ContextVar[Sequence[str]] = ContextVar("request_ids", default=())
# The member of a pool that it works for. `npuserve logs` finds a member's lines by it.
MEMBER: ContextVar[str] = ContextVar("member", default="")

_LINES_PER_WINDOW, _WINDOW_SECONDS = 50, 10
_MOST_IDS = 32
_LONGEST_RECORD = 32 << 10
# What drives a terminal, breaks a line in some viewer, or reorders the text around it.
_UNPRINTABLE = re.compile("[\0-\b\v-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


@contextlib.contextmanager
def working_on(request_id: str) -> Iterator[None]:
    """What is logged meanwhile, or by a task that starts meanwhile, names this request."""
    token = REQUEST_IDS.set((request_id,))
    try:
        yield
    finally:
        REQUEST_IDS.reset(token)


@contextlib.contextmanager
def for_member(name: str) -> Iterator[None]:
    token = MEMBER.set(name)
    try:
        yield
    finally:
        MEMBER.reset(token)


class RateLimit:
    """Of one kind of line, so that a flood of one kind hides no other."""

    def __init__(self) -> None:
        self._window_ends = 0.0
        self._lines_left = self._dropped = 0

    def admit(self) -> str | None:
        """None for a line that is dropped. Otherwise what to add to it."""
        if (now := time.monotonic()) >= self._window_ends:
            self._window_ends, self._lines_left = now + _WINDOW_SECONDS, _LINES_PER_WINDOW
        if self._lines_left <= 0:
            self._dropped += 1
            return None
        self._lines_left -= 1
        dropped, self._dropped = self._dropped, 0
        return f" (after {dropped} such lines were dropped)" if dropped else ""


def configure(logger: logging.Logger) -> None:
    if not logger.handlers:
        handler = logging.StreamHandler()
        handler.setFormatter(
            _Formatter("%(asctime)s %(levelname)s %(requests)s%(message)s%(note)s")
        )
        handler.addFilter(_TracebackLimit())
        logger.addHandler(handler)
        logger.setLevel(logging.INFO)
        logger.propagate = False


class _TracebackLimit(logging.Filter):
    """A broken model fails every request, each with a traceback of ours."""

    def __init__(self) -> None:
        super().__init__("npuserve_runtime")
        # A batch that fails is run again in halves, which must not crowd out the culprit alone.
        self._alone, self._batched = RateLimit(), RateLimit()

    def filter(self, record: logging.LogRecord) -> bool:
        ids, note = REQUEST_IDS.get(), ""
        if ids and record.levelno >= logging.ERROR and super().filter(record):
            if (admitted := (self._batched if len(ids) > 1 else self._alone).admit()) is None:
                return False
            note = admitted
        record.note = note
        return True


class _Formatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        ids = REQUEST_IDS.get()
        more = " ..." if len(ids) > _MOST_IDS else ""
        record.requests = tag = f"[{' '.join(ids[:_MOST_IDS])}{more}] " if any(ids) else ""
        if member := MEMBER.get():
            record.requests = f"<{member}> {tag}"
        text = super().format(record)
        if len(text) > _LONGEST_RECORD:
            text = f"{text[: _LONGEST_RECORD // 2]} ... {text[-_LONGEST_RECORD // 2 :]}"
        text = _UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], text)
        # Only a record's first line starts at the margin. A search for the id finds the others.
        return text.replace("\n", f"\n    {tag if len(ids) == 1 else ''}")
