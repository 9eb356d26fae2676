"""Runs the Jobs that read artifacts, and runs them again when they fail."""

import json
import re
from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime

from npuserve.api.artifact import ResolvedArtifact
from npuserve.api.base import Json
from npuserve.api.status import MAX_FETCH_FAULTS, FetchFault
from npuserve.plan.conditions import Cause
from npuserve.plan.context import Context
from npuserve.plan.diagnosis import stuck_pod_problem
from npuserve.plan.observed import Job, Pod
from npuserve_runtime.contract.digest import DIGEST_PATTERN
from npuserve_runtime.contract.reasons import Reason

# A result that is still missing this long after the end went with a pod that was deleted.
_RESULT_SECONDS = 10


@dataclass(frozen=True)
class JobResult:
    """With neither a result nor a problem, the Job is still running."""

    resolved: ResolvedArtifact | None = None
    problem: Cause | None = None
    completed_at: datetime | None = None
    # False for a result that is only remembered.
    is_fetched: bool = False


class Jobs:
    """A Job that no step asks for in this plan is deleted."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self._existing = {job.name: job for job in context.observed.jobs}
        self._earlier_faults = {f.job: f for f in context.model.status.rollout.fetch_faults}
        self._desired: dict[str, Json] = {}
        self._faults: dict[str, FetchFault] = {}

    def run(
        self, name: str, render: Callable[[], Json], *, final_reasons: tuple[Reason, ...] = ()
    ) -> JobResult:
        """Keeps a Job of this name going until it succeeds, or fails for a final reason."""
        job = self._existing.get(name)
        pods = self._context.observed.pods_of(job.uid) if job else []
        resolved = next(filter(None, map(_parse_result, pods)), None)
        if job and resolved:
            self._desired[name] = render()
            return JobResult(resolved, completed_at=job.completed_at, is_fetched=True)

        problem = self._problem(name, job, pods)
        if problem:
            self._faults[name] = FetchFault(
                job=name, reason=problem.reason, message=problem.message
            )
        is_final = problem is not None and problem.reason in final_reasons
        if not is_final and not (job and self._needs_replacing(job)):
            self._desired[name] = render()
        return JobResult(problem=problem)

    def discard(self, name: str) -> None:
        self._desired.pop(name, None)

    def _problem(self, name: str, job: Job | None, pods: list[Pod]) -> Cause | None:
        for pod in pods:
            if problem := pod.fault or stuck_pod_problem(pod, self._context):
                return problem
        if job and not pods and not job.has_failed and not job.completed_at:
            warning = self._context.poll_warning_event(job.uid, stuck_since=job.created_at)
            if warning:
                return Cause(
                    Reason.PODS_REFUSED, f"The Job that fetches the artifact has no pod: {warning}"
                )
        earlier = self._earlier_faults.get(name)
        return Cause(Reason(earlier.reason), earlier.message) if earlier else None

    def _needs_replacing(self, job: Job) -> bool:
        ended, context = job.completed_at, self._context
        return job.has_failed or bool(
            ended and context.elapsed_or_requeue(_RESULT_SECONDS, since=ended)
        )

    @property
    def objects(self) -> list[Json]:
        return list(self._desired.values())

    @property
    def faults(self) -> list[FetchFault]:
        return list(self._faults.values())[:MAX_FETCH_FAULTS]


def _parse_result(pod: Pod) -> ResolvedArtifact | None:
    try:
        fields = json.loads(pod.result or "")
        digest, pin = fields["digest"], fields.get("pin", "")
        is_valid = re.fullmatch(DIGEST_PATTERN, digest) and isinstance(pin, str)
    except (ValueError, TypeError, KeyError, RecursionError):
        return None
    return ResolvedArtifact(digest, pin) if is_valid else None
