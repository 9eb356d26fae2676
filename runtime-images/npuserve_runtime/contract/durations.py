"""Durations as Kubernetes writes them: `500us`, `5ms`, `1m30s`."""

import re

_UNIT_SECONDS = {"ns": 1e-9, "us": 1e-6, "ms": 1e-3, "s": 1.0, "m": 60.0, "h": 3600.0}
_TERM = r"([0-9]{1,9}(?:\.[0-9]{1,9})?)(ns|us|ms|s|m|h)"
DURATION_PATTERN = f"^(0|({_TERM})+)$"


def parse_duration(text: str) -> float:
    """Returns seconds."""
    if not re.fullmatch(DURATION_PATTERN, text):
        raise ValueError(f"{text!r} is not a duration; write a number and a unit, such as 5ms")
    return sum(float(number) * _UNIT_SECONDS[unit] for number, unit in re.findall(_TERM, text))
