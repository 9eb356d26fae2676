"""What the user gave to send: one body, or arrays by input name."""

import json
import mimetypes
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from npuserve.cli.commands.infer.arrays import MAGIC, Array, read_npy
from npuserve_runtime.contract.failure import CommandError

Arrays = dict[str | None, Array]
# Stands for a file name, where JSON was typed on the command line.
_INLINE = "(argument).json"


@dataclass(frozen=True)
class Body:
    data: bytes
    content_type: str
    # JSON with `inputs`, which is for the protocol's route and not for a handler.
    has_tensors: bool = False


def read_payload(arguments: Sequence[str]) -> Body | Arrays:
    """Each argument is a file, `-`, `INPUT=FILE.npy` or JSON."""
    arrays: Arrays = {}
    for argument in arguments:
        if argument.lstrip().startswith(("{", "[")) and not _exists(argument):
            name, file, data = None, _INLINE, argument.encode(errors="surrogateescape")
        else:
            name, file = _split(argument)
            data = _read(file)
        if data.startswith(MAGIC) and name not in arrays:
            arrays[name] = read_npy(data, file)
        elif data.startswith(MAGIC):
            twice = f"the input {name!r} is given twice" if name else "several arrays need names"
            raise CommandError(f"{twice}. Write INPUT=FILE.npy for each.")
        elif name or file.lower().endswith(".npy"):
            raise CommandError(f"{file} is not a .npy file")
        elif len(arguments) > 1:
            raise CommandError("give one file, or one INPUT=FILE.npy for each input")
        else:
            return _file_body(data, file)
    return arrays


def _file_body(data: bytes, file: str) -> Body:
    content_type = mimetypes.guess_type(file)[0]
    if content_type in (None, "application/json"):
        try:
            # From bytes, this also takes a byte-order mark and UTF-16.
            parsed = json.loads(data)
        except (ValueError, RecursionError) as error:
            if content_type:
                shown = "the argument" if file == _INLINE else file
                raise CommandError(f"{shown} is not JSON: {error}") from None
        else:
            text = data.decode(json.detect_encoding(data), errors="replace")
            has_tensors = isinstance(parsed, dict) and "inputs" in parsed
            return Body(text.encode(), "application/json", has_tensors)
    return Body(data, content_type or "application/octet-stream")


def text_body(text: str) -> Body:
    data = text.encode(errors="surrogateescape")
    if text.lstrip().startswith(("{", "[")):
        return _file_body(data, _INLINE)
    return Body(data, "text/plain; charset=utf-8")


def _split(argument: str) -> tuple[str | None, str]:
    name, equals, file = argument.partition("=")
    return (name, file) if equals and not _exists(argument) else (None, argument)


def _exists(file: str) -> bool:
    try:
        return Path(file).exists()
    except OSError:
        return False


def _in_home(file: str) -> Path:
    """Not every shell expands the tilde in `INPUT=~/x.npy`."""
    return Path(file).expanduser() if file.startswith("~/") else Path(file)


def _read(file: str) -> bytes:
    try:
        return sys.stdin.buffer.read() if file == "-" else _in_home(file).read_bytes()
    except OSError as error:
        hint = " To send text, use --data." if isinstance(error, FileNotFoundError) else ""
        raise CommandError(f"cannot read {file}: {error.strerror}.{hint}") from error
