"""Which revisions have served, and when."""

from datetime import datetime

from npuserve.api.status import MAX_SERVED, ModelStatus
from npuserve.api.steering import ServedRevision
from npuserve.render.revision import Revision


def served_revisions(
    before: ModelStatus, last_good: str | None, now: datetime
) -> list[ServedRevision]:
    """`status.served`, once this revision is the last good one."""
    previous = before.rollout.last_good
    if last_good in (None, previous):
        return before.served
    assert last_good
    periods = {each.revision: each for each in before.served}
    if previous:
        # Release 0.1.0 kept no periods.
        ended = periods.pop(previous, ServedRevision(revision=previous))
        periods[previous] = ended.model_copy(update={"until": now})
    periods.pop(last_good, None)
    return [*periods.values(), ServedRevision(revision=last_good, since=now)][-MAX_SERVED:]


def has_served(revision: Revision, status: ModelStatus) -> bool | None:
    """None for a revision of release 0.1.0, which did not note that."""
    name, rollout = revision.name, status.rollout
    if name == rollout.last_good or any(each.revision == name for each in status.served):
        return True
    is_rejected = any(each.revision == name for each in rollout.rejected)
    return False if revision.declared or is_rejected or name == rollout.target else None
