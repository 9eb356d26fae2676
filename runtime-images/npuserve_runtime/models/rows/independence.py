"""Tests whether a model's rows are independent: the same answers in a batch as alone."""

import enum
import itertools
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from npuserve_runtime.backends.base import Array, Arrays, InferenceError, WorkerLost
from npuserve_runtime.models.instance import WrongRows
from npuserve_runtime.models.lengths import as_batch
from npuserve_runtime.models.policy import BatchingPolicy
from npuserve_runtime.models.rows.comparison import (
    Mixture,
    compare,
    finite,
    mixed,
    mixtures,
    observations,
)
from npuserve_runtime.models.rows.hints import RowHints
from npuserve_runtime.models.synthetic_inputs import Dims, SyntheticInputs
from npuserve_runtime.sdk.handler import BadRequest

# A random model runs each batch this often.
_REPEATS = 8
# A batch of about this much input and output is cheap, in time and in memory.
_BATCH_BYTES = 1 << 20
# Two rows that keep their positions, and one between them that changes.
_SMALL_BATCH = 3
# Of rows larger than this, only a few go into batches, and one more runs alone.
_LARGE_ROW_BYTES, _FEW_SAMPLES = 128 << 10, 4

Run = Callable[[Arrays], Arrays]
# A batch, and a row of it.
Position = tuple[Mixture, int]
# Of one output: by position, the answer of every run.
Answers = dict[Position, list[Array]]

# Tolerances are fractions of a row's largest value. Another batch size may take another kernel, in
# 16 bits on a card. In one position, ONNX Runtime on the CPU repeats itself almost to the bit.
_ROUNDING, _SAME_POSITION = 2e-2, 1e-5
# Quantising by the batch's range moves an answer by less than the first, between like rows.
# Scaling by that range moves it by more than the second.
_QUANTISING, _SCALING = 0.25, 0.4
# A random model's answers must differ by this many times their own spread.
_SPREAD_FACTOR = 3


class Experiment:
    """Runs rows alone and together, and keeps the answers.

    Raises `BadRequest` and `InferenceError` where the model does.
    """

    def __init__(
        self, run: Run, synthetic: SyntheticInputs, policy: BatchingPolicy, timeout: float
    ) -> None:
        """`run` takes a batch as it is. After `timeout` seconds, only the essential batches run."""
        self._run = run
        self._synthetic = synthetic
        self._policy = policy
        self._deadline = time.monotonic() + timeout
        self._mixtures: list[Mixture] = []
        self.samples: list[Arrays] = []
        self.answers: dict[str, Answers] = defaultdict(lambda: defaultdict(list))

    def run_alone(self, given: Sequence[Arrays]) -> None:
        """Keeps the rows that the model answers, in the first shape where it answers two."""
        last_error: Exception = InferenceError("there are no two rows to compare")
        for candidates in self._candidates(given):
            self.samples, self._mixtures = [], []
            self.answers.clear()
            for tried, row in enumerate(candidates):
                if self._has_enough() or (tried > 2 + len(given) and not self.samples):
                    break
                self.samples.append(as_batch(row))
                try:
                    self._run_batch(self.alone(len(self.samples) - 1))
                except (WrongRows, WorkerLost):
                    raise
                except (BadRequest, InferenceError) as error:
                    self.samples.pop()
                    last_error = error
            if len(self.samples) > 1:
                return
        raise last_error

    def run_together(self) -> None:
        policy = self._policy
        cheap = 0 if self._synthetic.runs_user_code else _BATCH_BYTES // self._row_bytes()
        size = policy.padded_size(min(max(_SMALL_BATCH, cheap), policy.max_batch_size))
        count = min(len(self.samples), _FEW_SAMPLES) if self._is_large() else len(self.samples)
        for mixture in mixtures(range(count), size) if size > 1 else ():
            if mixture not in self._mixtures:
                self._run_batch(mixture)

    def repeat(self) -> bool:
        """Runs everything again, to see how random it is. False if time ran out before that."""
        for _ in range(1, _REPEATS):
            for mixture in self._mixtures:
                self._run_batch(mixture)
            if not any(_spread(runs) for each in self.answers.values() for runs in each.values()):
                return True
            if time.monotonic() > self._deadline:
                return False
        return True

    def alone(self, sample: int) -> Mixture:
        """As the batcher would run it: with copies, up to the smallest bucket."""
        return (sample,) * self._policy.padded_size(1)

    def _candidates(self, given: Sequence[Arrays]) -> Iterator[list[Arrays]]:
        """Rows of one shape, with the real ones after the first two synthetic ones."""
        shapes = list(map(_dims, given[:1]))
        # Samples are how a user keeps synthetic values away from a handler.
        only_given = bool(given) and self._synthetic.runs_user_code
        for dims in shapes if only_given else [*shapes, *self._synthetic.shapes()]:
            real = [row for row in given if _dims(row) == dims]
            fits = dims.keys() == {tensor.name for tensor in self._synthetic.tensors}
            synthetic = self._synthetic.rows(dims) if fits and not only_given else []
            if len(rows := list(_distinct([*synthetic[:2], *real, *synthetic[2:]]))) > 1:
                yield rows

    def _has_enough(self) -> bool:
        if len(self.samples) < 2:
            return False
        is_late = time.monotonic() > self._deadline
        return is_late or (len(self.samples) > _FEW_SAMPLES and self._is_large())

    def _row_bytes(self) -> int:
        answer = [each[self.alone(0), 0][0] for each in self.answers.values()]
        return max(1, sum(array.nbytes for array in (*self.samples[0].values(), *answer)))

    def _is_large(self) -> bool:
        return self._row_bytes() > _LARGE_ROW_BYTES

    def _run_batch(self, mixture: Mixture) -> None:
        for seen in observations(mixture, self._run(mixed(self.samples, mixture))):
            # A large batch is mostly repeats, whose answers would only fill the memory.
            if seen.row in (1, len(mixture) - 1, mixture.index(seen.sample)):
                for name, array in seen.outputs.items():
                    self.answers[name][mixture, seen.row].append(array.copy())
        if mixture not in self._mixtures:
            self._mixtures.append(mixture)


def _spread(runs: list[Array]) -> float:
    """How far apart the runs of one position lie. Infinite where their texts or shapes differ."""
    pairs = itertools.combinations(runs, 2)
    return max((compare(a, b, 0, 0).largest for a, b in pairs), default=0.0)


def _dims(row: Arrays) -> Dims:
    return {name: array.shape for name, array in row.items()}


def _distinct(rows: list[Arrays]) -> Iterator[Arrays]:
    for index, row in enumerate(rows):
        if not any(all(np.array_equal(row[n], seen[n]) for n in row) for seen in rows[:index]):
            yield row


class Mixing(enum.IntEnum):
    """Whether the rows of a batch affect one another, from best to worst."""

    NONE = enum.auto()
    UNVERIFIED = enum.auto()
    # They were seen to change with the other rows, but quantisation could explain that.
    SUSPECTED = enum.auto()
    OBSERVED = enum.auto()


@dataclass(frozen=True, order=True)
class RowVerdict:
    mixing: Mixing
    # For independent rows, anything that is still worth knowing.
    reason: str = ""


def check_independence(
    experiment: Experiment, given: Sequence[Arrays], hints: RowHints
) -> RowVerdict:
    """`given` are real rows, which are tried beside synthetic ones."""
    try:
        experiment.run_alone(given)
        experiment.run_together()
        if (verdict := _verdict(experiment, hints)).mixing is Mixing.NONE:
            return verdict
        if not experiment.repeat():
            return RowVerdict(Mixing.UNVERIFIED, "its answers are random, and too slow to compare")
        return _verdict(experiment, hints)
    except WrongRows as error:
        return RowVerdict(Mixing.OBSERVED, str(error))
    except (BadRequest, InferenceError) as error:
        reason = f"its rows could not be tried: {str(error).rstrip('. ')}"
        return RowVerdict(Mixing.UNVERIFIED, reason)


def _verdict(experiment: Experiment, hints: RowHints) -> RowVerdict:
    positions = [(experiment.alone(sample), 0) for sample in range(len(experiment.samples))]
    outputs = [
        _OutputRuns(name, answers, [answers[position] for position in positions])
        for name, answers in experiment.answers.items()
    ]
    verdicts = [_judge(output, hints) for output in outputs]
    if not any(map(_tells_samples_apart, outputs)):
        verdicts.append(RowVerdict(Mixing.UNVERIFIED, "all made-up rows got the same answer"))
    return max(verdicts, key=lambda verdict: (verdict.mixing, bool(verdict.reason)))


@dataclass(frozen=True)
class _OutputRuns:
    name: str
    answers: Answers
    # By sample, the runs in which it was alone.
    alone: list[list[Array]]


def _judge(output: _OutputRuns, hints: RowHints) -> RowVerdict:
    name, answers = output.name, output.answers
    reason = f"a row of {name!r} changes with the other rows of its batch"
    observed = RowVerdict(Mixing.OBSERVED, reason)
    tolerance = _SAME_POSITION if hints.exact else _ROUNDING
    changed = [
        (one, other)
        for one, other in _same_positions(answers)
        if _differ(answers[one], answers[other], tolerance)
    ]
    # Rows in other numbers have the same range, so quantising cannot explain that change.
    if any(hints.exact or set(one[0]) == set(other[0]) for one, other in changed):
        return observed
    if any(answers[one][0].shape != answers[other][0].shape for one, other in changed):
        return observed
    moved = {
        mixture[row]
        for (mixture, row), runs in answers.items()
        if _differ(runs, output.alone[mixture[row]], _ROUNDING)
    }
    if changed or (moved and hints.quantises):
        return _judge_by_range(output, hints, observed)
    # Rounding can tip one odd row over a threshold. What a position or a size does shows in more.
    if len(moved) >= min(2, len(output.alone) - 1):
        reason = f"a row of {name!r} changes with the size of its batch, or its place there"
        # An output that only reports on the batch holds nothing of any caller's.
        return RowVerdict(
            Mixing.OBSERVED if _tells_samples_apart(output) else Mixing.UNVERIFIED, reason
        )
    if any(map(_spread, answers.values())) and not _tells_samples_apart(output):
        return RowVerdict(Mixing.UNVERIFIED, f"{name!r} is too random to compare")
    return RowVerdict(Mixing.NONE)


def _judge_by_range(output: _OutputRuns, hints: RowHints, observed: RowVerdict) -> RowVerdict:
    """For an output that moves with the range of its batch. The first samples are alike in that."""

    def shift_among(count: int, typical: list[Array]) -> float:
        return max(
            _relative_shift(runs[0], output.alone[mixture[row]][0], typical)
            for (mixture, row), runs in output.answers.items()
            if max(mixture) < count
        )

    # An answer near zero moves by much of itself, so quantising is measured by both answers.
    if hints.quantises and shift_among(2, [runs[0] for runs in output.alone[:2]]) <= _QUANTISING:
        reason = "the model quantises each batch as a whole, so answers vary a little"
        return RowVerdict(Mixing.NONE, reason)
    # The least change can turn a label into another.
    is_explained = _is_label(output.alone[0][0]) or (hints.quantises and not hints.mixing_warning)
    if not is_explained and shift_among(3, []) >= _SCALING:
        return observed
    return RowVerdict(Mixing.SUSPECTED, f"{observed.reason}, perhaps only by quantisation")


def _tells_samples_apart(output: _OutputRuns) -> bool:
    pairs = itertools.combinations(output.alone, 2)
    return any(_differ(one, other, _SAME_POSITION, min) for one, other in pairs)


def _is_label(array: Array) -> bool:
    """Or an index. Integers of 8 bits are more often quantised numbers."""
    return array.dtype.kind in "bO" or (array.dtype.kind in "iu" and array.dtype.itemsize > 1)


def _same_positions(answers: Answers) -> Iterator[tuple[Position, Position]]:
    """Pairs in which one sample had the same row of batches of one size."""
    groups = defaultdict(list)
    for mixture, row in answers:
        groups[mixture[row], len(mixture), row].append((mixture, row))
    for positions in groups.values():
        yield from itertools.combinations(positions, 2)


def _differ(
    one: list[Array],
    other: list[Array],
    tolerance: float,
    spread_of_both: Callable[[float, float], float] = max,
) -> bool:
    """Each list holds the runs of one position."""
    noise = spread_of_both(_spread(one), _spread(other))
    if noise == np.inf:
        return False
    a, b = one[0], other[0]
    tolerance = 0 if _is_label(a) else tolerance
    largest = 0 if a.dtype.hasobject else np.abs(finite(b)).max(initial=0)
    allowed = _SPREAD_FACTOR * noise + tolerance * largest
    return a.shape != b.shape or not compare(a, b, allowed, tolerance).passed


def _relative_shift(actual: Array, expected: Array, typical: list[Array]) -> float:
    if actual.shape != expected.shape or actual.dtype.kind in "bO":
        return float(not np.array_equal(actual, expected))
    size = max(np.linalg.norm(finite(each)) for each in (actual, expected, *typical))
    return float(np.linalg.norm(finite(actual) - finite(expected)) / size) if size else 0.0
