"""What every step of one plan shares: its inputs, the time, and when to plan again."""

from dataclasses import dataclass, field
from datetime import datetime, timedelta

from npuserve.api.model import InferenceModel
from npuserve.plan.observed import Observed
from npuserve.settings import Settings


class Clock:
    """One moment, which remembers when the answer to a question asked of it will change."""

    def __init__(self, now: datetime) -> None:
        self.now = now
        self.next_change: datetime | None = None

    def has_passed(self, seconds: float, *, since: datetime) -> bool:
        due = since + timedelta(seconds=seconds)
        if due > self.now:
            self.next_change = min(due, self.next_change or due)
        return due <= self.now

    def requeue_after(self, seconds: float) -> None:
        self.has_passed(seconds, since=self.now)

    @property
    def stamp(self) -> datetime:
        """Now, in the whole seconds that Kubernetes keeps."""
        return self.now.replace(microsecond=0)


# Time enough for a healthy object to show its own state.
_SILENCE_SECONDS = 15


@dataclass
class Context:
    observed: Observed
    settings: Settings
    clock: Clock
    # The uids of objects whose Events the next plan wants to see.
    event_lookups: set[str] = field(default_factory=set)

    @property
    def model(self) -> InferenceModel:
        return self.observed.model

    def warning_about(self, uid: str, *, silent_since: datetime) -> str | None:
        """For faults that only an Event tells of, such as a volume that cannot be mounted."""
        if not self.clock.has_passed(_SILENCE_SECONDS, since=silent_since):
            return None
        self.clock.requeue_after(_SILENCE_SECONDS if uid in self.observed.warnings else 0.5)
        self.event_lookups.add(uid)
        return self.observed.warnings.get(uid) or None
