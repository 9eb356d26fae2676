"""Visits every model's ready pods about once a minute, to learn how well they answer.

A reconcile costs several times as much as a visit, so the patrol asks for one only when it has
found something that could change a condition.
"""

import asyncio
import logging
import random
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import astuple
from datetime import UTC, datetime, timedelta

import aiohttp

from npuserve.api.model import InferenceModel
from npuserve.controller.load.page import read_pod
from npuserve.kube_objects.kinds import Key
from npuserve.plan.conditions import ConditionType
from npuserve.plan.health import weigh
from npuserve.plan.observed import Pod, Traffic
from npuserve.plan.signals import Round, Tally
from npuserve.render.revision import Workload

_log = logging.getLogger(__name__)

_INTERVAL_SECONDS = 60
# For a model of which no pod answers, as behind a NetworkPolicy. Each try holds a slot for long.
_UNREADABLE_INTERVAL_SECONDS = 300
_KEPT_ROUNDS = 10
# These two bound the cost at 50 pods a second. A larger fleet is visited less often, and pods
# that hang leave most of the session's connections to the canaries and the autoscaler.
_SLOTS = 20
_SLOT_SECONDS = 0.4
# The counters of a pod that has served for no longer than this are all recent.
_NEW_POD = timedelta(minutes=2)
_FINDINGS = (ConditionType.DEGRADED, ConditionType.BALANCED)


class Beat:
    """One model's pods, and what they have answered."""

    def __init__(self, key: Key) -> None:
        self.key = key
        self.pods: Sequence[tuple[Pod, Workload]] = ()
        self.rounds: Sequence[Round] = ()
        self._in_status: Sequence[ConditionType] = ()
        self._reported: Mapping[ConditionType, bool] = {}
        self._visited_at: datetime | None = None
        # By pod uid. None for a pod that the last visit could not read.
        self._totals: Mapping[str, Traffic | None] = {}

    def follow(self, model: InferenceModel, pods: Sequence[tuple[Pod, Workload]]) -> None:
        self.pods = pods
        self._in_status = [kind for kind in _FINDINGS if model.status.condition(kind)]

    def record(self, read: Sequence[tuple[Pod, Workload, Traffic | None]], now: datetime) -> bool:
        """Returns whether there is news for the plan."""
        tallies = tuple(self._tallies(read, now))
        starts = (pod.ready_since for pod, *_ in read if _is_new(pod, now))
        since = self._visited_at or min(filter(None, starts), default=now)
        self.rounds = (*self.rounds, Round(since, now, tallies))[-_KEPT_ROUNDS:]
        self._visited_at, self._totals = now, {pod.uid: total for pod, _, total in read}

        evidence = weigh(self.rounds, {workload.name for _, workload in self.pods})
        # The plan may know better, as of a routed model, so it is told of each only once.
        before, self._reported = self._reported, {
            kind: found.is_well
            for kind, found in evidence.items()
            if (found.is_well if kind in self._in_status else found.problem)
        }  # fmt: skip
        return not self._reported.items() <= before.items()

    def _tallies(
        self, read: Sequence[tuple[Pod, Workload, Traffic | None]], now: datetime
    ) -> Iterator[Tally]:
        for pod, workload, total in read:
            before = self._totals.get(pod.uid)
            if total is None or (before is None and not self._is_first_sight(pod, now)):
                continue
            growth = [a - b for a, b in zip(astuple(total), astuple(before or total), strict=True)]
            # Counters fall only when the server has restarted.
            is_whole = before is not None and min(growth) >= 0
            new = Traffic(*growth) if is_whole else total
            if min(new.successes, new.errors) >= 0:
                answers, seconds = new.successes + new.errors, new.duration_seconds
                names = pod.uid, workload.name, workload.revision
                yield Tally(*names, answers, new.errors, seconds, is_whole)

    def _is_first_sight(self, pod: Pod, now: datetime) -> bool:
        """Of a new pod. One that was unready for a moment still has its old counts."""
        is_known = pod.uid in self._totals or any(
            tally.pod == pod.uid for each in self.rounds for tally in each.tallies
        )
        return _is_new(pod, now) and not is_known


def _is_new(pod: Pod, now: datetime) -> bool:
    return pod.ready_since is not None and now - pod.ready_since <= _NEW_POD


class Patrol:
    def __init__(
        self,
        session: aiohttp.ClientSession,
        reconcile_soon: Callable[[Key], None],
        interval_seconds: float = _INTERVAL_SECONDS,
    ) -> None:
        self._session, self._reconcile_soon = session, reconcile_soon
        self._interval_seconds = interval_seconds
        self._slots = asyncio.Semaphore(_SLOTS)
        self._visits: set[asyncio.Task[None]] = set()

    def add(self, model: InferenceModel) -> Beat:
        """It is visited for as long as the caller keeps it."""
        beat = Beat((model.metadata.namespace, model.metadata.name))
        # At random, or a new leader would visit the whole fleet at once, every minute.
        self._schedule(weakref.ref(beat), random.uniform(0, self._interval_seconds))
        return beat

    def _schedule(self, beat: weakref.ref[Beat], seconds: float) -> None:
        asyncio.get_running_loop().call_later(seconds, self._start, beat)

    def _start(self, reference: weakref.ref[Beat]) -> None:
        if beat := reference():
            visit = asyncio.create_task(self._visit(beat))
            self._visits.add(visit)
            visit.add_done_callback(self._visits.discard)

    async def _visit(self, beat: Beat) -> None:
        seconds = self._interval_seconds
        try:
            read = await asyncio.gather(*(self._read(*each) for each in beat.pods))
            if beat.record(read, datetime.now(UTC)):
                self._reconcile_soon(beat.key)
            if read and not any(total for *_, total in read):
                seconds = _UNREADABLE_INTERVAL_SECONDS
        except Exception:
            _log.exception("Reading its pods failed", extra={"model": "/".join(beat.key)})
        self._schedule(weakref.ref(beat), seconds)

    async def _read(self, pod: Pod, workload: Workload) -> tuple[Pod, Workload, Traffic | None]:
        await self._slots.acquire()
        loop = asyncio.get_running_loop()
        free_at = loop.time() + _SLOT_SECONDS
        try:
            page = await read_pod(self._session, workload, pod, None)
        finally:
            loop.call_at(free_at, self._slots.release)
        return pod, workload, page.traffic if page else None
