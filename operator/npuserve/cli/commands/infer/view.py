import json
import sys

from npuserve.cli import terminal
from npuserve_runtime.contract.failure import Failure
from npuserve_runtime.contract.reasons import CommandReason


def print_answer(answer: bytes, output: str | None) -> None:
    """A pipe or a file gets the very bytes."""
    if output:
        try:
            terminal.print_data(json.loads(answer), output)
        except ValueError:
            raise Failure(
                CommandReason.REQUEST_FAILED, "the answer is not JSON. Leave -o out."
            ) from None
    elif not sys.stdout.isatty():
        sys.stdout.buffer.write(answer)
        sys.stdout.buffer.flush()
    else:
        try:
            print(answer.decode().removesuffix("\n"))
        except UnicodeDecodeError:
            terminal.show_notes([f"the answer is {len(answer)} bytes of data. Send it to a file."])
