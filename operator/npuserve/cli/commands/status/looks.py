"""Whether a failure may be about to end, because corrected bytes were pushed before a watch began.

A look is one run of a container that fetches the artifact. Looks are told apart by what was there
when the watch began, and not by their times, since the nodes' clocks are not ours.
"""

from collections.abc import Iterator
from dataclasses import dataclass

from npuserve.api.base import Json
from npuserve.cli.cluster.logs import containers_of
from npuserve.cli.cluster.models import status_of
from npuserve.cli.commands.status.summary import Summary
from npuserve.kube_objects.views import pod_view
from npuserve.render import names
from npuserve_runtime.contract.durations import parse_duration
from npuserve_runtime.contract.failure import Reason

# The fetch is tried again by itself. A push can end these, and without a pin also the next.
_MISSING_BYTES = (
    Reason.ARTIFACT_NOT_FOUND,
    Reason.ARTIFACT_INCOMPLETE,
    Reason.SOURCE_CHANGED,
    Reason.DIGEST_MISMATCH,
)
_BAD_BYTES = (Reason.INVALID_ARTIFACT, Reason.UNSAFE_ARTIFACT, Reason.ARTIFACT_TOO_LARGE)
# The operator's slowest poll for corrected bytes. A longer pollInterval is not waited for.
_POLL_SECONDS = 120
# The kubelet's longest wait, before a serving pod fetches again.
_BACKOFF_SECONDS = 300
# That of a pool's fetcher.
_MEMBER_RETRY_SECONDS = 60
_POD_START_SECONDS = 30
_LONGEST_FETCH_SECONDS = 1800
# For the operator to act on what a look found.
_SETTLE_SECONDS = 5


@dataclass(frozen=True)
class _Look:
    pod: str
    started_at: str | None
    # None while it runs.
    exit_code: int | None


class NextLook:
    """Follows one model, from the start of a watch."""

    def __init__(self) -> None:
        self._earlier: set[tuple[str, str | None]] | None = None
        self._failing_since: float | None = None
        self._fetching_at = 0.0
        self._looked_at: float | None = None
        self._has_seen_progress = False

    def is_awaited(self, model: Summary, body: Json, pods: list[Json], now: float) -> bool:
        """Call it with every reading of the model. `now` is in seconds."""
        if self._earlier is None:
            self._earlier = {(each.pod, each.started_at) for pod in pods for each in _looks(pod)}
        self._has_seen_progress |= model.state == "Reconciling"
        if not _may_be_cured(model, body, pods):
            self._failing_since = self._looked_at = None
            return False
        if self._failing_since is None:
            self._failing_since = self._fetching_at = now
        if model.is_member:
            # Its pool's fetcher never ends, so only a failure that is new is known to be a look's.
            is_retried = model.reason in _MISSING_BYTES
            pause = _MEMBER_RETRY_SECONDS if is_retried else _POLL_SECONDS
            is_due = now >= self._failing_since + pause + _SETTLE_SECONDS
            return not (self._has_seen_progress or is_due)

        # A serving pod asks for its old digest, and so fails on the bytes that a poll would take.
        retrying = [] if _polls_for_repair(body, pods) else list(filter(_lacks_its_bytes, pods))
        readers = [*filter(_is_jobs, pods), *retrying]
        looks = [look for pod in readers for look in _looks(pod)]
        if any(each.exit_code is None for each in looks):
            self._fetching_at = min(now, self._failing_since + _LONGEST_FETCH_SECONDS)
        ended = [
            each
            for each in looks
            if each.exit_code is not None and (each.pod, each.started_at) not in self._earlier
        ]
        has_failed = any(each.exit_code for each in ended)
        has_read_all = bool(readers) and len({each.pod for each in ended}) == len(readers)
        if self._looked_at is None and (has_failed or has_read_all):
            self._looked_at = now
        if self._looked_at is not None:
            return now < self._looked_at + _SETTLE_SECONDS
        pause = _BACKOFF_SECONDS if retrying else _POLL_SECONDS
        return now < self._fetching_at + pause + _POD_START_SECONDS


def _may_be_cured(model: Summary, body: Json, pods: list[Json]) -> bool:
    if model.state == "Reconciling" or model.is_well or model.is_pool:
        return False
    spec = body["spec"]
    if model.rolled_back or model.state == "Ready":
        interval = parse_duration(spec["artifact"].get("pollInterval", "0s"))
        return 0 < interval <= _POLL_SECONDS and not _is_pinned(spec)
    if model.reason in _MISSING_BYTES or (model.reason in _BAD_BYTES and not _is_pinned(spec)):
        return True
    is_a_pods = model.reason in _fatal_reasons(body, pods)
    return (is_a_pods or status_of(body).cards.has_given_up) and _polls_for_repair(body, pods)


def _polls_for_repair(body: Json, pods: list[Json]) -> bool:
    """As the operator does while a model that has never served cannot start."""
    if _is_pinned(body["spec"]) or body["status"].get("rollout", {}).get("lastGood"):
        return False
    return bool(_fatal_reasons(body, pods)) or status_of(body).cards.has_given_up


def _fatal_reasons(body: Json, pods: list[Json]) -> set[str]:
    hosted = status_of(body).pool
    if hosted and body["spec"].get("pool"):
        return {
            each.fault.reason for each in hosted.revisions if each.fault and each.fault.is_fatal
        }
    return {view.fault.reason for view in map(pod_view, pods) if view.fault and view.fault.is_fatal}


def _lacks_its_bytes(pod: Json) -> bool:
    fault = pod_view(pod).fault
    return not _is_jobs(pod) and fault is not None and fault.reason in _MISSING_BYTES


def _is_pinned(spec: Json) -> bool:
    variants = [spec, *spec.get("fallbacks", [])]
    return all("digest" in each["artifact"] for each in variants if "artifact" in each)


def _is_jobs(pod: Json) -> bool:
    return names.REVISION not in pod["metadata"]["labels"]


def _looks(pod: Json) -> Iterator[_Look]:
    for container in containers_of(pod):
        if container.name != names.FETCH_CONTAINER:
            continue
        # The last run only, so that one which failed does not speak for one that is under way.
        state, before = (container.status.get(each, {}) for each in ("state", "lastState"))
        if run := state.get("running") or state.get("terminated") or before.get("terminated"):
            yield _Look(pod["metadata"]["uid"], run.get("startedAt"), run.get("exitCode"))
