"""The verdict, for a person."""

import math
from collections.abc import Iterator, Sequence

from npuserve.cli.commands.verify.checks import Finding, Verdict
from npuserve_runtime.models.rows.comparison import Tolerances


def describe(verdict: Verdict, tolerances: Tolerances) -> Iterator[str]:
    header = ["CHECK", "OUTPUT", "LARGEST DIFFERENCE", "TOLERANCE", "RESULT", "WHERE"]
    yield from columns([header, *(_row(finding, tolerances) for finding in verdict.findings)])
    yield ""
    for check, reason in verdict.not_checked.items():
        yield f"Not checked: {check}, since {reason}."
    failed = dict.fromkeys(each.check for each in verdict.findings if not each.difference.passed)
    if verdict.refused and not failed:
        failed = {"batch-mates": None}
    yield f"FAILED: {', '.join(failed)}" if failed else "PASSED"


def columns(rows: Sequence[Sequence[str]]) -> Iterator[str]:
    """Plain text that never wraps, since it mostly ends up in a log."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        cells = (cell.ljust(width) for cell, width in zip(row, widths, strict=True))
        yield "  ".join(cells).rstrip()


def _row(finding: Finding, tolerances: Tolerances) -> list[str]:
    difference = finding.difference
    tolerance = f"{tolerances.of(finding.output):g}"
    if tolerances.relative:
        tolerance += f" + {100 * tolerances.relative:g}%"
    where = f"{finding.where}: {difference.remark}" if difference.remark else finding.where
    return [
        finding.check,
        finding.output,
        "differs" if difference.largest == math.inf else f"{difference.largest:.3g}",
        tolerance,
        "ok" if difference.passed else "FAILED",
        where if difference.largest else "",
    ]
