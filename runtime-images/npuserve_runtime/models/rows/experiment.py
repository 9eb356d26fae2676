"""Runs made-up rows alone and together, and keeps the answers for `independence` to judge."""

import itertools
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from npuserve_runtime.backends.base import Array, Arrays, InferenceError, WorkerLost
from npuserve_runtime.models.instance import WrongRows
from npuserve_runtime.models.lengths import as_batch
from npuserve_runtime.models.policy import BatchingPolicy
from npuserve_runtime.models.probes import Dims, Probes
from npuserve_runtime.models.rows.batch_mates import Mixture, mixed, mixtures, observations
from npuserve_runtime.models.rows.difference import compare
from npuserve_runtime.sdk.handler import BadRequest

# A random model runs each batch this often.
_REPEATS = 8
# A batch of about this much input and output is cheap, in time and in memory.
_BATCH_BYTES = 1 << 20
# Two rows that keep their seats, and one between them that changes.
_SMALL_BATCH = 3
# Of rows larger than this, only a few go into batches, and one more runs alone.
_LARGE_ROW_BYTES, _FEW_SAMPLES = 128 << 10, 4

Run = Callable[[Arrays], Arrays]
# A batch, and a row of it.
Seat = tuple[Mixture, int]
# Of one output: by seat, the answer of every run.
Answers = dict[Seat, list[Array]]


class Experiment:
    """Raises `BadRequest` and `InferenceError` where the model does."""

    def __init__(self, run: Run, probes: Probes, policy: BatchingPolicy, patience: float) -> None:
        """`run` takes a batch as it is. After `patience` seconds, only the least is still run."""
        self._run = run
        self._probes = probes
        self._policy = policy
        self._deadline = time.monotonic() + patience
        self._mixtures: list[Mixture] = []
        self.samples: list[Arrays] = []
        self.answers: dict[str, Answers] = defaultdict(lambda: defaultdict(list))

    def run_alone(self, given: Sequence[Arrays]) -> None:
        """Keeps the rows that the model answers, in the first shape where it answers two."""
        refusal: Exception = InferenceError("there are no two rows to compare")
        for candidates in self._candidates(given):
            self.samples, self._mixtures = [], []
            self.answers.clear()
            for tried, row in enumerate(candidates):
                if self._has_enough() or (tried > 2 + len(given) and not self.samples):
                    break
                self.samples.append(as_batch(row))
                try:
                    self._ask(self.alone(len(self.samples) - 1))
                except (WrongRows, WorkerLost):
                    raise
                except (BadRequest, InferenceError) as error:
                    self.samples.pop()
                    refusal = error
            if len(self.samples) > 1:
                return
        raise refusal

    def run_together(self) -> None:
        policy = self._policy
        cheap = 0 if self._probes.runs_user_code else _BATCH_BYTES // self._row_bytes()
        wanted = min(max(_SMALL_BATCH, cheap), policy.max_batch_size)
        size = next((size for size in policy.buckets if size >= wanted), wanted)
        count = min(len(self.samples), _FEW_SAMPLES) if self._is_large() else len(self.samples)
        for mixture in mixtures(range(count), size) if size > 1 else ():
            if mixture not in self._mixtures:
                self._ask(mixture)

    def repeat(self) -> bool:
        """Runs everything again, to see how random it is. False if time ran out before that."""
        for _ in range(1, _REPEATS):
            for mixture in self._mixtures:
                self._ask(mixture)
            if not any(scatter(runs) for each in self.answers.values() for runs in each.values()):
                return True
            if time.monotonic() > self._deadline:
                return False
        return True

    def alone(self, sample: int) -> Mixture:
        """As the batcher would run it: with copies, up to the smallest bucket."""
        return (sample,) * min(self._policy.buckets, default=1)

    def _candidates(self, given: Sequence[Arrays]) -> Iterator[list[Arrays]]:
        """Rows of one shape, with the real ones after the first two that are made up."""
        probes = self._probes
        shapes = list(map(_dims, given[:1]))
        # Samples are how a user keeps made-up values away from a handler.
        only_given = bool(given) and probes.runs_user_code
        for dims in shapes if only_given else [*shapes, *probes.shapes()]:
            real = [row for row in given if _dims(row) == dims]
            fits = dims.keys() == {tensor.name for tensor in probes.tensors}
            made_up = probes.rows(dims) if fits and not only_given else []
            if len(rows := list(_distinct([*made_up[:2], *real, *made_up[2:]]))) > 1:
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

    def _ask(self, mixture: Mixture) -> None:
        for seen in observations(mixture, self._run(mixed(self.samples, mixture))):
            # A large batch is mostly repeats, whose answers would only fill the memory.
            if seen.row in (1, len(mixture) - 1, mixture.index(seen.sample)):
                for name, array in seen.outputs.items():
                    self.answers[name][mixture, seen.row].append(array.copy())
        if mixture not in self._mixtures:
            self._mixtures.append(mixture)


def scatter(runs: list[Array]) -> float:
    """How far apart the runs of one seat lie. Infinite where their texts or shapes differ."""
    pairs = itertools.combinations(runs, 2)
    return max((compare(a, b, 0, 0).largest for a, b in pairs), default=0.0)


def _dims(row: Arrays) -> Dims:
    return {name: array.shape for name, array in row.items()}


def _distinct(rows: list[Arrays]) -> Iterator[Arrays]:
    for index, row in enumerate(rows):
        if not any(all(np.array_equal(row[n], seen[n]) for n in row) for seen in rows[:index]):
            yield row
