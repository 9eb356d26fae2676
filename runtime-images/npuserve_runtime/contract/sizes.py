"""Sizes as Kubernetes writes them: `500Mi`, `20G`."""

import re
from decimal import Decimal

SIZE_PATTERN = r"^([0-9]{1,15}(?:\.[0-9]{1,9})?)(k|[MGT]|[KMGT]i)?$"


def parse_size(text: str) -> int:
    """Returns bytes."""
    if not (match := re.fullmatch(SIZE_PATTERN, text)):
        raise ValueError(f"{text!r} is not a size; write one such as 500Mi or 20Gi")
    number, unit = match.groups()
    if not unit:
        return int(Decimal(number))
    base = 1024 if unit.endswith("i") else 1000
    return int(Decimal(number) * base ** ("KMGT".index(unit[0].upper()) + 1))


def format_size(size: float) -> str:
    for unit in ("B", "KiB", "MiB", "GiB"):
        if size < 1024:
            return f"{size:.4g} {unit}"
        size /= 1024
    return f"{size:.4g} TiB"
