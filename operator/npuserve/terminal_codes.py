"""Text from a pod, a server or a file ends up on people's terminals, and must not drive them."""

import re

_TERMINAL_CODES = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]|[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]")


def without_terminal_codes(text: str) -> str:
    return _TERMINAL_CODES.sub("", text)
