"""Time as the plan sees it."""

from datetime import datetime, timedelta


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
