"""`X-Request-Id`: the caller's, or a new one."""

import os
import re

HEADER = b"x-request-id"

# So that an id is safe in a header and is one word in a log.
_ACCEPTED = re.compile(rb"[!-~]{1,200}")
_unused: list[str] = []


def request_id(offered: bytes | None) -> str:
    if offered and _ACCEPTED.fullmatch(offered):
        return offered.decode()
    if not _unused:
        # Many at a time, since a system call for each would be a tenth of a small request.
        _unused.extend(os.urandom(16 * 256).hex(" ", 16).split())
    return _unused.pop()
