"""What is wrong with a manifest, and where."""

import difflib
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

from npuserve_runtime.contract.reasons import AnyReason, CommandReason

# The keys and list indexes that lead to a field.
FieldPath = tuple[str | int, ...]
Severity = Literal["error", "warning"]


@dataclass(frozen=True)
class Finding:
    file: str
    line: int
    field: str
    message: str
    severity: Severity = "error"
    # Any other is the reason with which the operator would stall a model that was applied.
    reason: AnyReason = CommandReason.INVALID_MANIFEST

    def __str__(self) -> str:
        """In the form that editors and CI systems turn into links."""
        parts = [f"{self.file}:{self.line}", self.severity, self.field, self.message]
        return ": ".join(filter(None, parts))


class Unreadable(Exception):
    """A file's text is not a manifest."""

    def __init__(self, line: int, message: str, path: FieldPath = ()) -> None:
        super().__init__(message)
        self.line, self.message, self.path = line, message, path


def spelled(path: FieldPath) -> str:
    steps = (f"[{step}]" if isinstance(step, int) else f".{step}" for step in path)
    return "".join(steps).removeprefix(".")


def closest(word: str, choices: Iterable[str]) -> str | None:
    """Whatever its case, and with or without `_` and `-`."""

    def bare(text: str) -> str:
        return text.lower().replace("_", "").replace("-", "")

    by_bare = {bare(choice): choice for choice in choices}
    close = difflib.get_close_matches(bare(word), by_bare, n=1, cutoff=0.65)
    return by_bare[close[0]] if close else None
