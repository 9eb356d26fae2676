"""One verification, from the target to the printed verdict."""

from collections.abc import Callable
from contextlib import AbstractAsyncContextManager
from dataclasses import replace
from pathlib import Path

from npuserve.cli.commands.verify import samples
from npuserve.cli.commands.verify.checks import run_checks
from npuserve.cli.commands.verify.reference import reference_answers
from npuserve.cli.commands.verify.report import describe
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
