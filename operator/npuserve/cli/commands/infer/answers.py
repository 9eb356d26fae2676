"""Prints the answer to a single request."""

import json
import sys

from npuserve.cli import terminal
from npuserve.cli.commands.infer.client import Answer
from npuserve.cli.output import print_data
from npuserve_runtime.contract.failure import CommandError


def print_answer(answer: Answer, output: str | None) -> None:
    """A pipe or a file gets the bytes unchanged."""
    body = answer.body
    if output:
        try:
            print_data(json.loads(answer.without_binary_tensors().body), output)
        except ValueError:
            raise CommandError("the answer is not JSON. Leave -o out.") from None
    elif not sys.stdout.isatty():
        sys.stdout.buffer.write(body)
        sys.stdout.buffer.flush()
    else:
        try:
            print(body.decode().removesuffix("\n"))
        except UnicodeDecodeError:
            terminal.show_notes([f"the answer is {len(body)} bytes of data. Send it to a file."])
