"""How a container tells the operator why it stopped: JSON in its termination message."""

from __future__ import annotations

import contextlib
import json
import os
import sys
from collections.abc import Mapping
from pathlib import Path

from npuserve_runtime.contract.reasons import AnyReason

# The kubelet keeps 4096 bytes, and cut JSON would not parse.
_MAX_MESSAGE_BYTES = 3000


class Failure(Exception):
    """A fault that the user can fix. The message gives the cause and what to do next."""

    def __init__(self, reason: AnyReason, message: str) -> None:
        super().__init__(reason, message)
        self.reason = reason
        self.message = message

    def __str__(self) -> str:
        return self.message


def write_termination_message(fields: Mapping[str, object]) -> None:
    """Does nothing outside a pod, where the file does not exist."""
    path = Path(os.environ.get("NPUSERVE_TERMINATION_LOG", "/dev/termination-log"))
    with contextlib.suppress(OSError), path.open("r+", encoding="utf-8") as file:
        json.dump(fields, file)
        file.truncate()


def report_failure(failure: Failure) -> None:
    print(f"error: {failure.message}", file=sys.stderr)
    message = failure.message
    while len(json.dumps(message)) > _MAX_MESSAGE_BYTES:
        # The start names the cause and the end holds the last lines of a log.
        keep = len(message) * 2 // 5
        message = f"{message[:keep]} ... {message[-keep:]}"
    write_termination_message({"reason": failure.reason, "message": message})
