"""Adds up how long each model has held cards. It counts at each change, so a short stay counts."""

import functools
import json
import time
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from npuserve.controller.cache import Cache, Entry
from npuserve.kube_objects import kinds
from npuserve.kube_objects.kinds import Key
from npuserve.render.workload import SUMMARY_ANNOTATION

# No spec may ask for more, and a number that no float holds would fail the whole page.
_MOST_CARDS = 1_000_000


def cards_per_replica(deployment: Entry) -> tuple[str, int]:
    """The class, and how many of its cards."""
    return _read_summary(deployment.body["metadata"]["annotations"].get(SUMMARY_ANNOTATION, ""))


@functools.lru_cache(maxsize=256)
def _read_summary(text: str) -> tuple[str, int]:
    try:
        summary = json.loads(text)
        class_name, cards = str(summary["accelerator"]["type"]), int(summary["cards"])
    except (KeyError, TypeError, ValueError, OverflowError, RecursionError):
        # It runs on a CPU, or someone has edited the annotation.
        return "", 0
    return class_name, cards if 0 <= cards <= _MOST_CARDS else 0


@dataclass
class _Account:
    since: float
    # Both by class.
    held: Counter[str] = field(default_factory=Counter)
    seconds: dict[str, float] = field(default_factory=dict)

    def settle(self, now: float) -> None:
        for class_name, cards in self.held.items():
            self.seconds[class_name] = self.seconds.get(class_name, 0) + cards * (now - self.since)
        self.since = now


class CardSeconds:
    def __init__(self, cache: Cache, clock: Callable[[], float] = time.monotonic) -> None:
        self._cache, self._clock = cache, clock
        self._accounts: dict[Key, _Account] = {}

    def on_change(self, entry: Entry) -> None:
        if not (entry.model and entry.kind in (*kinds.RESOURCES, kinds.DEPLOYMENT, kinds.POD)):
            return
        key, held = entry.model, Counter[str]()
        pods = (pod for pod in self._cache.pods_of(key) if pod.node and not pod.has_ended)
        placed = Counter(pod.parent for pod in pods)
        for deployment in self._cache.belonging_to(key, kinds.DEPLOYMENT):
            class_name, cards = cards_per_replica(deployment)
            if cards:
                # Also at zero, so that Prometheus sees the series before its first growth.
                held[class_name] += cards * placed[deployment.key[1]]
        if self._cache.resource(key) is None:
            self._accounts.pop(key, None)
        elif held or key in self._accounts:
            account = self._accounts.setdefault(key, _Account(self._clock()))
            account.settle(self._clock())
            account.held = held

    def totals(self) -> Iterator[tuple[Key, str, float]]:
        """By model and class."""
        for key, account in self._accounts.items():
            account.settle(self._clock())
            for class_name, seconds in account.seconds.items():
                yield key, class_name, seconds
