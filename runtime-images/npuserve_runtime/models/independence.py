"""Finds out whether a model's rows are independent: the same answers together as alone."""

import enum
import itertools
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from npuserve_runtime.backends.base import Array, Arrays, InferenceError, WorkerLost
from npuserve_runtime.handler import BadRequest
from npuserve_runtime.models.batch_mates import Mixture, mixed, mixtures, observations
from npuserve_runtime.models.difference import compare
from npuserve_runtime.models.instance import WrongRows
from npuserve_runtime.models.policy import BatchingPolicy
from npuserve_runtime.models.probes import Probes
from npuserve_runtime.models.row_hints import RowHints

# Tolerances are shares of a row's largest value. Another batch size may take another kernel, in
# 16 bits on a card. In one seat, ONNX Runtime on the CPU repeats itself almost to the bit.
_ROUNDING, _SAME_SEAT = 2e-2, 1e-5
# Quantising by the batch's range moves an answer by less than the first, between like rows.
# Scaling by that range moves it by more than the second.
_QUANTISING, _SCALING = 0.25, 0.4
# A random model runs each batch this often, and must differ by this many times its own scatter.
_REPEATS, _BEYOND_SCATTER = 8, 3
# A batch of about this much input and output is cheap, in time and in memory.
_BATCH_BYTES = 1 << 20

Run = Callable[[Arrays], Arrays]
_Seat = tuple[Mixture, int]


class Rows(enum.IntEnum):
    INDEPENDENT = enum.auto()
    UNPROVEN = enum.auto()
    MIXED = enum.auto()


@dataclass(frozen=True, order=True)
class Verdict:
    rows: Rows
    # For independent rows, anything that is still worth knowing.
    reason: str = ""


def judge_rows(
    run: Run,
    probes: Probes,
    given: Sequence[Arrays],
    policy: BatchingPolicy,
    hints: RowHints,
    patience: float,
) -> Verdict:
    """`run` takes a batch as it is. `given` are real rows, which are tried beside made-up ones.

    After `patience` seconds, it makes do with the rows that it has.
    """
    experiment = _Experiment(run, policy)
    try:
        experiment.choose_samples(probes, given, time.monotonic() + patience)
        experiment.run_mixtures()
        if experiment.verdict(hints).rows > Rows.INDEPENDENT:
            experiment.measure_scatter()
        return experiment.verdict(hints)
    except WrongRows as error:
        return Verdict(Rows.MIXED, str(error))
    except (BadRequest, InferenceError) as error:
        return Verdict(Rows.UNPROVEN, f"its rows could not be tried: {str(error).rstrip('. ')}")


class _Experiment:
    def __init__(self, run: Run, policy: BatchingPolicy) -> None:
        self._run = run
        self._policy = policy
        self._samples: list[Arrays] = []
        # By output and seat, the answer of every run.
        self._answers: dict[str, dict[_Seat, list[Array]]] = defaultdict(lambda: defaultdict(list))
        self._mixtures: list[Mixture] = []

    def choose_samples(self, probes: Probes, given: Sequence[Arrays], deadline: float) -> None:
        """Keeps the rows that the model answers alone, in the first shape where two are."""
        shapes = [{name: array.shape for name, array in row.items()} for row in given[:1]]
        refusal: Exception = InferenceError("there are no two rows to compare")
        # Samples are how a user keeps made-up values away from a handler.
        only_given = bool(given) and probes.runs_user_code
        for dims in shapes if only_given else [*shapes, *probes.shapes()]:
            self._samples, self._mixtures = [], []
            self._answers.clear()
            rows = [row for row in given if dims == {n: a.shape for n, a in row.items()}]
            # Made-up rows lack the optional inputs that a given one may have.
            made_up = [] if only_given or len(dims) > len(probes.tensors) else probes.rows(dims)
            candidates = list(_distinct([*made_up[:2], *rows, *made_up[2:]]))
            for tried, row in enumerate(candidates if len(candidates) > 1 else ()):
                hopeless = tried > 2 + len(rows) and not self._samples
                if hopeless or (len(self._samples) > 1 and time.monotonic() > deadline):
                    break
                self._samples.append({name: array[None] for name, array in row.items()})
                try:
                    self._ask(self._alone(len(self._samples) - 1))
                except (WrongRows, WorkerLost):
                    raise
                except (BadRequest, InferenceError) as error:
                    self._samples.pop()
                    refusal = error
            if len(self._samples) > 1:
                return
        raise refusal

    def run_mixtures(self) -> None:
        answer = [by_seat[self._alone(0), 0][0] for by_seat in self._answers.values()]
        row_bytes = sum(array.nbytes for array in (*self._samples[0].values(), *answer))
        # With room for every sample, or for three where rows are large.
        wanted = max(3, min(_BATCH_BYTES // max(row_bytes, 1), self._policy.max_batch_size))
        buckets = self._policy.buckets
        size = next((size for size in buckets if size >= wanted), max(buckets, default=wanted))
        order = list(range(len(self._samples)))
        if row_bytes * len(order) > _BATCH_BYTES:
            # Large rows are slow, so only one batch has odd ones in it.
            order = [0, 1, *order[3:][: size - 2]]
        for mixture in mixtures(order, size):
            if mixture not in self._mixtures:
                self._ask(mixture)

    def measure_scatter(self) -> None:
        for _ in range(1, _REPEATS):
            for mixture in self._mixtures:
                self._ask(mixture)
            if not any(_scatter(runs) for by in self._answers.values() for runs in by.values()):
                return

    def verdict(self, hints: RowHints) -> Verdict:
        verdicts = [self._judge(name, hints) for name in self._answers]
        if not any(map(self._tells_samples_apart, self._answers)):
            verdicts.append(Verdict(Rows.UNPROVEN, "all made-up rows got the same answer"))
        return max(verdicts, key=lambda verdict: (verdict.rows, bool(verdict.reason)))

    def _alone(self, sample: int) -> Mixture:
        """As the batcher would run it: with copies, up to the smallest bucket."""
        return (sample,) * min(self._policy.buckets, default=1)

    def _ask(self, mixture: Mixture) -> None:
        for seen in observations(mixture, self._run(mixed(self._samples, mixture))):
            # A large batch is mostly repeats, whose answers would only fill the memory.
            if seen.row in (1, len(mixture) - 1, mixture.index(seen.sample)):
                for name, array in seen.outputs.items():
                    self._answers[name][mixture, seen.row].append(array.copy())
        if mixture not in self._mixtures:
            self._mixtures.append(mixture)

    def _judge(self, name: str, hints: RowHints) -> Verdict:
        answers = self._answers[name]
        mixing = Verdict(Rows.MIXED, f"a row of {name!r} changes with the other rows of its batch")
        tolerance = _SAME_SEAT if hints.exact else _ROUNDING
        changed = [
            (one, other)
            for one, other in _same_seats(answers)
            if _differ(answers[one], answers[other], tolerance)
        ]
        # Rows in other numbers have the same range, so quantising cannot explain that change.
        if any(hints.exact or set(one[0]) == set(other[0]) for one, other in changed):
            return mixing
        if any(answers[one][0].shape != answers[other][0].shape for one, other in changed):
            return mixing
        moved = {
            mixture[row]
            for (mixture, row), runs in answers.items()
            if _differ(runs, answers[self._alone(mixture[row]), 0], _ROUNDING)
        }
        if changed or (moved and hints.quantises):
            return self._judge_by_range(name, hints, mixing)
        # Rounding can tip one odd row over a threshold. What a seat or a size does shows in more.
        if len(moved) >= min(2, len(self._samples) - 1):
            reason = f"a row of {name!r} changes with the size of its batch, or its place there"
            # An output that only reports on the batch holds nothing of any caller's.
            return Verdict(Rows.MIXED if self._tells_samples_apart(name) else Rows.UNPROVEN, reason)
        if any(map(_scatter, answers.values())) and not self._tells_samples_apart(name):
            return Verdict(Rows.UNPROVEN, f"{name!r} is too random to compare")
        return Verdict(Rows.INDEPENDENT)

    def _judge_by_range(self, name: str, hints: RowHints, mixing: Verdict) -> Verdict:
        """For an output that moves with the range of its batch. Only like rows are compared."""
        answers = self._answers[name]
        alone = [answers[self._alone(sample), 0][0] for sample in (0, 1)]
        # An answer near zero moves by much of itself, so quantising is measured by both answers.
        shift = max(
            _relative_shift(runs[0], alone[mixture[row]], alone if hints.quantises else [])
            for (mixture, row), runs in answers.items()
            if set(mixture) <= {0, 1}
        )
        if hints.quantises and shift <= _QUANTISING:
            reason = "the model quantises each batch as a whole, so answers vary a little"
            return Verdict(Rows.INDEPENDENT, reason)
        is_float = alone[0].dtype.kind not in "biuO"
        if shift >= _SCALING and is_float and not hints.quantises:
            return mixing
        return Verdict(Rows.UNPROVEN, f"{mixing.reason}, perhaps only by quantisation")

    def _tells_samples_apart(self, name: str) -> bool:
        alone = [self._answers[name][self._alone(i), 0] for i in range(len(self._samples))]
        return any(
            _differ(one, other, _SAME_SEAT, min) for one, other in itertools.combinations(alone, 2)
        )


def _distinct(rows: list[Arrays]) -> Iterator[Arrays]:
    for index, row in enumerate(rows):
        if not any(all(np.array_equal(row[n], seen[n]) for n in row) for seen in rows[:index]):
            yield row


def _same_seats(answers: dict[_Seat, list[Array]]) -> Iterator[tuple[_Seat, _Seat]]:
    """Pairs in which one sample had the same row of batches of one size."""
    groups = defaultdict(list)
    for mixture, row in answers:
        groups[mixture[row], len(mixture), row].append((mixture, row))
    for seats in groups.values():
        yield from itertools.combinations(seats, 2)


def _differ(
    one: list[Array],
    other: list[Array],
    tolerance: float,
    scatter_of_both: Callable[[float, float], float] = max,
) -> bool:
    """Each list holds the runs of one seat."""
    scatter = scatter_of_both(_scatter(one), _scatter(other))
    if scatter == np.inf:
        return False
    a, b = one[0], other[0]
    # A label or an index that is nearly the same is another one.
    if a.dtype.kind in "bO" or (a.dtype.kind in "iu" and a.dtype.itemsize > 1):
        tolerance = 0
    largest = 0 if a.dtype.hasobject else np.abs(_finite(b)).max(initial=0)
    allowed = _BEYOND_SCATTER * scatter + tolerance * largest
    return a.shape != b.shape or not compare(a, b, allowed, tolerance).passed


def _scatter(runs: list[Array]) -> float:
    """Infinite where texts or shapes differ from run to run."""
    pairs = itertools.combinations(runs, 2)
    return max((compare(a, b, 0, 0).largest for a, b in pairs), default=0.0)


def _relative_shift(actual: Array, expected: Array, typical: list[Array]) -> float:
    if actual.shape != expected.shape or actual.dtype.kind in "bO":
        return float(not np.array_equal(actual, expected))
    size = max(np.linalg.norm(_finite(each)) for each in (actual, expected, *typical))
    return float(np.linalg.norm(_finite(actual) - _finite(expected)) / size) if size else 0.0


def _finite(array: Array) -> Array:
    return np.nan_to_num(array.astype(np.float64), posinf=0, neginf=0)
