"""Reads request metrics straight from models' pods."""

import asyncio
import math
import time
from dataclasses import astuple, replace
from datetime import UTC, datetime, timedelta

import aiohttp

from npuserve.api.model import InferenceModel
from npuserve.controller.load import Counts, LoadMeter
from npuserve.controller.load.page import read_pod
from npuserve.controller.load.patrol import Beat, Patrol
from npuserve.plan.observed import Pod, Reading, Traffic
from npuserve.plan.signals import Load
from npuserve.render.revision import Workload
from npuserve_runtime.contract.durations import parse_duration

_FRESH_SECONDS = 1
# Slower pods are read in the background, so that they hold up no other model.
_WAIT_SECONDS = 0.25


class Scraper:
    """Reads one model's pods for its canary and its autoscaler, and has the patrol visit them."""

    def __init__(self, session: aiohttp.ClientSession, patrol: Patrol | None = None) -> None:
        self._session, self._patrol = session, patrol
        self._beat: Beat | None = None
        # By pod uid.
        self.readings: dict[str, Reading] = {}
        self.meter = LoadMeter(Load(awaits_pods=patrol is not None))
        self._first: dict[str, Traffic] = {}
        self._canary_started_at: datetime | None = None
        self._started_at = -math.inf
        self._task: asyncio.Task[None] | None = None

    async def refresh(
        self, model: InferenceModel, workloads: list[Workload], pods: list[Pod], queued: int = 0
    ) -> None:
        if self._canary_started_at != model.status.rollout.canary_started_at:
            self._canary_started_at = model.status.rollout.canary_started_at
            self._first, self.readings = {}, {}
        by_name = {workload.name: workload for workload in workloads}
        ready = [(p, by_name[p.parent]) for p in pods if p.parent in by_name and p.ready_since]
        if self._patrol:
            self._beat = self._beat or self._patrol.add(model)
            self._beat.follow(model, ready)
        rounds = self._beat.rounds if self._beat else ()
        load = self.meter.load if model.spec.autoscaling else Load()
        self.meter.load = replace(load, rounds=rounds, awaits_pods=False)
        if not (model.spec.autoscaling or self._canary_started_at):
            return
        is_reading = self._task is not None and not self._task.done()
        if is_reading or time.monotonic() - self._started_at < _FRESH_SECONDS:
            return
        self._started_at = time.monotonic()
        self._task = asyncio.create_task(self._read_all(model, ready, queued))
        await asyncio.wait([self._task], timeout=_WAIT_SECONDS)

    async def _read_all(
        self, model: InferenceModel, ready: list[tuple[Pod, Workload]], queued: int
    ) -> None:
        pods = [pod for pod, _ in ready]
        policy = model.spec.autoscaling
        named = policy.metrics if policy else None
        reads = (read_pod(self._session, workload, pod, named) for pod, workload in ready)
        answers = list(zip(pods, await asyncio.gather(*reads), strict=True))

        self._first = {pod.uid: self._first[pod.uid] for pod in pods if pod.uid in self._first}
        canary = model.spec.rollout.canary
        needs_durations = bool(canary and canary.max_latency_ratio)
        self.readings = {
            pod.uid: self._reading(pod, answer.traffic, answer.counts)
            for pod, answer in answers
            if answer and answer.traffic and (answer.has_durations or not needs_durations)
        }
        if policy:
            counts = {
                pod.uid: answer.counts if answer else None
                for pod, answer in answers
                # A pod that is stopping may well not answer.
                if answer or not pod.deletion_timestamp
            }
            keep = timedelta(seconds=parse_duration(policy.scale_down_after))
            self.meter.record(counts, datetime.now(UTC), keep, queued)

    def _reading(self, pod: Pod, total: Traffic, counts: Counts | None = None) -> Reading:
        first = self._first.setdefault(pod.uid, total)
        growth = [now - then for now, then in zip(astuple(total), astuple(first), strict=True)]
        # Counters fall only when the server has restarted.
        recent = total if min(growth) < 0 else Traffic(*growth)
        return Reading(total, recent, counts.in_flight if counts else 0)
