"""Runs one verification, and prints its report."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import replace
from pathlib import Path

from npuserve.cli.commands.verify import samples
from npuserve.cli.commands.verify.checks import Finding, Verdict, run_checks
from npuserve.cli.commands.verify.reference import reference_answers
from npuserve.cli.commands.verify.target import Target
from npuserve_runtime.contract.config import ServingConfig
from npuserve_runtime.contract.failure import CommandError
from npuserve_runtime.models.rows.comparison import Tolerances, check_tolerance_names
from npuserve_runtime.models.rows.decision import REFUSAL


async def verify(
    opening: AbstractAsyncContextManager[Target],
    reference: Path,
    config: ServingConfig,
    inputs_file: Path | None,
    tolerances: Tolerances,
    say: Callable[[str], None],
) -> bool:
    """Whether the model passed. Raises `Failure` when it could not be judged."""
    if reference.suffix in samples.SUFFIXES and inputs_file is None:
        raise CommandError("saved outputs need the --inputs that they belong to")
    async with opening as target:
        info = target.info
        check_tolerance_names(tolerances.by_output, info.signature)
        inputs = samples.read_inputs(inputs_file, info.signature, info.policy.lengths)
        expected, origin = await reference_answers(reference, config, info, inputs)
        say(f"Model:      {info.name}, {info.place}")
        say(f"Reference:  {origin}")
        say(f"Samples:    {len(inputs)}, {f'from {inputs_file}' if inputs_file else 'random'}")
        if origin.endswith(f", {info.place}") and "provider" not in info.notes:
            say(
                "Both run on the CPU with ONNX Runtime. To check a card, give its manifest with -f."
            )
        for note in info.notes.values():
            say(f"Note:       {note}")
        say("")
        verdict = await run_checks(target, inputs, expected, tolerances)
    if REFUSAL in info.notes:
        verdict = replace(verdict, refused=True)
    for line in describe(verdict, tolerances):
        say(line)
    return verdict.passed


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
