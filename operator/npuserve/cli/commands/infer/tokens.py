"""Prints a language model's answer as it comes, and fails unless it was whole."""

import contextlib
import json
import sys
from collections.abc import Generator, Iterator

from npuserve.cli import terminal
from npuserve.cli.commands.infer.client import Answer
from npuserve_runtime.contract.failure import CommandError
from npuserve_runtime.sidecar import stream

_AT_THE_LIMIT = (
    "the answer stopped at the length limit, which is the request's max_tokens or the model's"
    " llm.maxModelLen."
)


def print_stream(answer: Answer, pieces: Generator[bytes, None, None], *, as_events: bool) -> None:
    """Prints the text, or else the events as the server sent them."""
    reading, printed, cut = stream.Answer(), "\n", None
    try:
        with contextlib.closing(pieces):
            for event in _events(reading, pieces):
                if text := event.raw.decode(errors="replace") if as_events else event.text:
                    printed = _print(text)
    except CommandError as error:
        cut = error.message
    finally:
        if not printed.endswith("\n"):
            _print("\n")
    if reading.problem:
        raise _not_whole(answer, reading.error or cut or reading.problem)
    note_limit(reading)


def check_body(answer: Answer) -> stream.Answer:
    """An engine that gives an answer up may still send it with the status 200."""
    reading = stream.Answer()
    with contextlib.suppress(ValueError, RecursionError):
        reading.note(json.loads(answer.body))
    if reading.problem and (reading.error or any(reading.finish_reasons.values())):
        raise _not_whole(answer, reading.problem)
    return reading


def _events(reading: stream.Answer, pieces: Iterator[bytes]) -> Iterator[stream.Event]:
    for piece in pieces:
        yield from reading.feed(piece)
    yield from reading.feed(b"")


def _print(text: str) -> str:
    """Standard output strips terminal codes. Of one that spans two tokens, plain text is left."""
    encoding = sys.stdout.encoding
    print(text.encode(encoding, "replace").decode(encoding), end="", flush=True)
    return text


def _not_whole(answer: Answer, why: str) -> CommandError:
    which = f" (request {answer.request_id})" if answer.request_id else ""
    return CommandError(f"the answer is not whole: {why:.1000}{which}")


def note_limit(reading: stream.Answer) -> None:
    if "length" in reading.finish_reasons.values():
        terminal.show_notes([_AT_THE_LIMIT])
