"""The user's input as text, for a model that speaks OpenAI's API."""

import contextlib
import json
import re
from collections.abc import Sequence
from dataclasses import dataclass

from npuserve.api.base import Json
from npuserve.cli.commands.infer.payload import Body, Payload, exists, file_payload, json_body
from npuserve_runtime.contract.failure import CommandError

# A mistyped file's name or a broken request must not be answered as if it were a question.
_FILE_NAME = re.compile(r"(\.{0,2}/|~/).*\.\w+|\S*(/\S*|\.[A-Za-z]\w*)|-")
_REQUEST = re.compile(r"""\s*\{\s*(["']|\w+\s*:)""")


@dataclass(frozen=True)
class Typed:
    """Texts that stand where any other model needs a file or JSON."""

    texts: list[str]
    # What is wrong with them for such a model.
    error: CommandError


def typed_texts(arguments: Sequence[str], data: str | None) -> list[str] | None:
    """For a command line that is no payload. None if it is no text either."""
    if data is not None:
        return None if _REQUEST.match(data) else [data]
    texts = []
    for argument in arguments:
        if exists(argument) and argument:
            try:
                texts.append(_text(file_payload(None, argument)))
            except CommandError:
                return None
        elif _FILE_NAME.fullmatch(argument) or _REQUEST.match(argument):
            return None
        else:
            texts.append(argument)
    return texts


def request_or_texts(payload: Payload) -> Json | list[str]:
    text = _text(payload)
    if not isinstance(payload, Body) or payload.content_type.startswith("text/"):
        return [text]
    if _REQUEST.match(text):
        json_body(text.encode(), "the request")
    with contextlib.suppress(ValueError, RecursionError):
        parsed = json.loads(text)
        if isinstance(parsed, dict):
            return parsed
        texts = parsed if isinstance(parsed, list) else [parsed]
        if texts and all(isinstance(each, str) for each in texts):
            return texts
    return [text]


def _text(payload: Payload) -> str:
    if isinstance(payload, Body):
        with contextlib.suppress(UnicodeDecodeError):
            text = payload.data.decode(json.detect_encoding(payload.data))
            if "\0" not in text:
                return re.sub(r"\r\n?", "\n", text).rstrip("\n")
    raise CommandError("the model takes text or JSON, and the input is not UTF-8 or UTF-16 text")
