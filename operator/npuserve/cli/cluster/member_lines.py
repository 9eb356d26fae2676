"""Finds one member's lines in the log of a pool's container."""

import re
from collections.abc import Iterable, Iterator

# As `npuserve_runtime.logs` writes a record. The tag counts only in its own place, since a caller's
# text may hold another member's name.
_RECORD = re.compile(r"[-0-9]{10} [:,0-9]+ [A-Z]+ <([^> ]+)> ")
_CONTINUATION = "    "


def mark_lines(
    lines: Iterable[str], member: str, *, has_timestamps: bool
) -> Iterator[tuple[bool, str]]:
    """Each line, after whether it is the member's. A traceback goes with its first line."""
    is_members = False
    for line in lines:
        text = line.partition(" ")[2] if has_timestamps else line
        if not text.startswith(_CONTINUATION):
            record = _RECORD.match(text)
            is_members = record is not None and record[1] == member
        yield is_members, line
