"""How a table shows repeated measurements."""

from collections.abc import Sequence
from statistics import median


def median_and_range(values: Sequence[float], digits: int = 0) -> str:
    middle, least, most = (f"{pick(values):,.{digits}f}" for pick in (median, min, max))
    return f"{middle} ({least}-{most})"
