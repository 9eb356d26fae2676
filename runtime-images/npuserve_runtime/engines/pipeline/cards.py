"""The cards that a pipeline's compiled stages share, and the batcher of such a stage."""

import contextlib
import sys
import threading
import time
from collections.abc import Iterator, Mapping
from functools import partial

from npuserve_runtime.backends.base import Arrays
from npuserve_runtime.batching.batcher import Batcher
from npuserve_runtime.batching.device import Computed
from npuserve_runtime.batching.turns import seats_for
from npuserve_runtime.models.instance import Instance
from npuserve_runtime.models.loaded import LoadedModel


class Card:
    """It is busy while any call is on it, however many overlap."""

    def __init__(self) -> None:
        # Held during a call, where the card is known to run one batch at a time.
        self.turn = threading.Lock()
        self._lock = threading.Lock()
        self._calls = 0
        self._since = self._seconds = 0.0

    @property
    def busy_seconds(self) -> float:
        return self._count(0)

    @contextlib.contextmanager
    def busy(self) -> Iterator[None]:
        self._count(1)
        try:
            yield
        finally:
            self._count(-1)

    def _count(self, more_calls: int) -> float:
        with self._lock:
            now = time.monotonic()
            if self._calls:
                self._seconds += now - self._since
            self._since = now
            self._calls += more_calls
            return self._seconds


class StageBatcher(Batcher):
    """A batch that waits for another stage to leave the card has not started yet."""

    def __init__(self, model: LoadedModel, cards: Mapping[int, Card]) -> None:
        """`cards` makes those that it lacks."""
        # By the device's thread: when its latest call reached the card, and if it is still there.
        self._started: dict[int, float] = {}
        self._running: set[int] = set()
        runs = []
        for instance in model.instances:
            used = instance.backend.cards()
            own = [cards[number] for number in used.numbers]
            runs.append(partial(self._run_on, own, used.one_batch_at_a_time, instance))
        super().__init__(runs, model.policy, sys.maxsize, model.allocate, seats_for(model))

    @property
    def longest_running_call(self) -> float:
        now = time.monotonic()
        return now - min((self._started[thread] for thread in self._running.copy()), default=now)

    def succeed(self, computed: Computed, more_to_run: bool) -> None:
        execution = computed.execution
        started = self._started[threading.get_ident()]
        execution.taken += started - execution.started
        execution.started = started
        for request in computed.requests:
            request.span.started = started
        super().succeed(computed, more_to_run)

    def _run_on(
        self, cards: list[Card], take_turns: bool, instance: Instance, inputs: Arrays
    ) -> Arrays:
        thread = threading.get_ident()
        with contextlib.ExitStack() as held:
            for card in cards:
                if take_turns:
                    held.enter_context(card.turn)
                held.enter_context(card.busy())
            self._started[thread] = time.monotonic()
            self._running.add(thread)
            held.callback(self._running.remove, thread)
            return instance.run(inputs)
