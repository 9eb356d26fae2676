"""Whether a binary gives its source's answers."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from npuserve.cli.commands.compile.source import Source
from npuserve.cli.commands.verify.local import explaining_refusals
from npuserve_runtime.backends.base import Array
from npuserve_runtime.backends.per_shape import Size
from npuserve_runtime.models.instance import Instance
from npuserve_runtime.models.rows.difference import DEFAULT_TOLERANCE, Difference, compare

# Shares of an output's largest value. Rounding to 16 bits stays below them, and a wrong graph is
# far above. It shows more on random input, which is unlike any that the model was trained on.
_SHARE, _SHARE_ON_RANDOM = 0.02, 0.1


@dataclass(frozen=True)
class Comparison:
    output: str
    difference: Difference
    tolerance: float
    # The largest difference, that in the answers for padding included.
    anywhere: float


def compare_answers(
    binary: Instance, source: Source, size: Size, tolerances: Mapping[str, float]
) -> list[Comparison]:
    """The worst of each output. The tolerance under "" is for those that have none of their own."""
    answers = []
    for batch in source.batches(size):
        with explaining_refusals("the source"):
            expected = source.model.instances[0].run(batch)
        with explaining_refusals("the binary"):
            answers.append((binary.run(batch), expected, source.padding_in(batch)))
    share = _SHARE if source.samples else _SHARE_ON_RANDOM
    comparisons = []
    for spec in source.model.signature.outputs:
        name, shape = spec.name, source.model.signature.shape(spec)
        default = _default_tolerance([expected[name] for _, expected, _ in answers], share)
        tolerance = tolerances.get(name, tolerances.get("", default))
        differences, anywhere = [], 0.0
        for actual, expected, padding in answers:
            got, wanted = actual[name], expected[name]
            anywhere = max(anywhere, compare(got, wanted, tolerance, 0).largest)
            # What a model answers for padding means nothing, and rounding moves it the most.
            if shape[1:2] == (-1,) and got.shape[:2] == wanted.shape[:2] == padding.shape:
                got, wanted = got[~padding], wanted[~padding]
            differences.append(compare(got, wanted, tolerance, 0))
        worst = max(differences, key=lambda each: each.largest)
        comparisons.append(Comparison(name, worst, tolerance, anywhere))
    return comparisons


def _default_tolerance(arrays: list[Array], share: float) -> float:
    if arrays[0].dtype.kind != "f":
        return 0.0  # A label that is nearly the same is another label.
    largest = max(float(np.abs(each[np.isfinite(each)]).max(initial=0)) for each in arrays)
    return max(float(f"{share * largest:.2g}"), DEFAULT_TOLERANCE)
