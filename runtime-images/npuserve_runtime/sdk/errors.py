"""The errors that pass through a model's own Python."""

import enum


class BadRequest(Exception):
    """The caller's input is at fault. That request alone gets a 400 with this message."""


class ErrorCause(enum.Enum):
    """What the type of the original exception tells of a failed batch."""

    UNKNOWN = enum.auto()
    # No input causes it.
    BROKEN_CODE = enum.auto()
    # Unlike a ValueError, it is not how code refuses a number.
    LIKELY_BUG = enum.auto()


class InferenceError(Exception):
    """A batch failed. The message is short and fit for the caller; details are in the log."""

    # Unlike `__cause__`, this comes back from a worker process.
    cause = ErrorCause.UNKNOWN


class Busy(InferenceError):
    """Other requests hold the queue or the memory that this one needs. The caller gets a 503."""


def quoted(text: str) -> str:
    """A caller's text, fit for a message."""
    return repr(text if len(text) <= 60 else f"{text[:60]}...")
