"""What every step of one plan shares: its inputs, the time, and when to plan again."""

from dataclasses import dataclass, field
from datetime import datetime, timedelta

from npuserve.api.model import InferenceModel
from npuserve.plan.observed import Observed
from npuserve.settings import Settings

# Time enough for a healthy object to show its own state.
_EVENT_POLL_SECONDS = 15


@dataclass
class Context:
    observed: Observed
    settings: Settings
    now: datetime
    # The earliest requeue that a step has asked for. There is no periodic reconcile.
    requeue_at: datetime | None = None
    # The uids of objects whose Events the next plan needs.
    event_lookups: set[str] = field(default_factory=set)
    # The names of pods whose last log lines the next plan needs.
    log_lookups: set[str] = field(default_factory=set)

    @property
    def model(self) -> InferenceModel:
        return self.observed.model

    @property
    def timestamp(self) -> datetime:
        """Now, in the whole seconds that Kubernetes keeps."""
        return self.now.replace(microsecond=0)

    def due_or_requeue(self, seconds: float, *, since: datetime) -> bool:
        """Whether that time has passed. If not, the model is requeued for when it will have."""
        due = since + timedelta(seconds=seconds)
        if due > self.now:
            self.requeue_at = min(due, self.requeue_at or due)
        return due <= self.now

    def requeue_after(self, seconds: float) -> None:
        self.due_or_requeue(seconds, since=self.now)

    def poll_warning_event(self, uid: str, *, stuck_since: datetime) -> str | None:
        """For faults that only an Event tells of, such as a volume that cannot be mounted.

        Returns what the last lookup found, asks for another lookup, and requeues to see it.
        """
        if not self.due_or_requeue(_EVENT_POLL_SECONDS, since=stuck_since):
            return None
        self.requeue_after(_EVENT_POLL_SECONDS if uid in self.observed.warnings else 0.5)
        self.event_lookups.add(uid)
        return self.observed.warnings.get(uid) or None

    def last_log_lines(self, pod: str) -> str | None:
        """Asks for them if they have not been read. The plan is then made again at once."""
        if pod not in self.observed.logs:
            self.log_lookups.add(pod)
        return self.observed.logs.get(pod) or None

    def command(self, verb: str) -> str:
        """The command line that does this to the model, for a message."""
        metadata = self.model.metadata
        return f"`npuserve {verb} {metadata.name} -n {metadata.namespace}`"
