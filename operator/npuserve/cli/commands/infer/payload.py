"""What the user gave to send: one body, or arrays by input name."""

import contextlib
import json
import mimetypes
import sys
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from npuserve.api.base import Json
from npuserve.cli.commands.infer.arrays import MAGIC, Array, read_npy
from npuserve_runtime.contract.failure import CommandError

Arrays = dict[str | None, Array]
UNKNOWN_TYPE = "application/octet-stream"


@dataclass(frozen=True)
class Body:
    data: bytes
    content_type: str
    # JSON with `inputs`, which is for the protocol's route and not for a handler.
    tensors: Json | None = None


Payload = Body | Arrays


def is_tensors(payload: Payload) -> bool:
    return not isinstance(payload, Body) or payload.tensors is not None


def read_payload(arguments: Sequence[str]) -> Payload:
    """Each argument is a file, `-`, `INPUT=FILE` or JSON."""
    arrays: Arrays = {}
    for argument in arguments:
        payload: Payload
        if argument.lstrip().startswith(("{", "[")) and not exists(argument):
            payload = text_body(argument)
        else:
            payload = file_payload(*split_name(argument))
        if isinstance(payload, Body):
            if len(arguments) > 1:
                raise CommandError("give one file or folder, or one INPUT=FILE.npy for each input")
            return payload
        for name in payload.keys() & arrays.keys():
            twice = f"the input {name!r} is given twice" if name else "several arrays need names"
            raise CommandError(f"{twice}. Write INPUT=FILE.npy for each.")
        arrays |= payload
    return arrays


def file_payload(name: str | None, file: str) -> Payload:
    """With the `name` of an input, a file that holds no array is one element of BYTES."""
    data = _read(file)
    if data.startswith(MAGIC):
        return {name: read_npy(data, file)}
    if file.lower().endswith(".npy"):
        raise CommandError(f"{file} is not a .npy file")
    if name:
        return {name: Array("BYTES", (1,), (data,))}
    content_type = mimetypes.guess_type(file)[0]
    if content_type == "application/json":
        return json_body(data, file)
    if content_type is None:
        with contextlib.suppress(CommandError):
            return json_body(data, file)
    return Body(data, content_type or UNKNOWN_TYPE)


def json_body(data: bytes, source: str) -> Body:
    try:
        # From bytes, this also takes a byte-order mark and UTF-16.
        parsed = json.loads(data)
    except (ValueError, RecursionError) as error:
        raise CommandError(f"{source} is not JSON: {error}") from None
    text = data.decode(json.detect_encoding(data), errors="replace")
    has_tensors = isinstance(parsed, dict) and "inputs" in parsed
    return Body(text.encode(), "application/json", parsed if has_tensors else None)


def text_body(text: str) -> Body:
    data = text.encode(errors="surrogateescape")
    if text.lstrip().startswith(("{", "[")):
        return json_body(data, "the argument")
    return Body(data, "text/plain; charset=utf-8")


def with_content_type(payload: Payload, content_type: str | None) -> Payload:
    if content_type and isinstance(payload, Body):
        return replace(payload, content_type=content_type)
    return payload


def split_name(argument: str) -> tuple[str | None, str]:
    name, equals, file = argument.partition("=")
    if not equals or exists(argument):
        name, file = "", argument
    # Not every shell expands the tilde in `INPUT=~/x.npy`.
    return name or None, str(Path(file).expanduser()) if file.startswith("~/") else file


def exists(file: str) -> bool:
    try:
        return Path(file).exists()
    except OSError:
        return False


def _read(file: str) -> bytes:
    try:
        return sys.stdin.buffer.read() if file == "-" else Path(file).read_bytes()
    except OSError as error:
        hint = " To send text, use --data." if isinstance(error, FileNotFoundError) else ""
        raise CommandError(f"cannot read {file}: {error.strerror}.{hint}") from error
