"""A model's stored revisions, what became of each, and which one a rollback means."""

from dataclasses import dataclass
from datetime import datetime
from typing import Literal

from npuserve.api.base import Json
from npuserve.api.pool import resource_name
from npuserve.api.status import ModelStatus
from npuserve.cli.cluster.change_to_commit import ChangeToCommit, change_to_commit
from npuserve.cli.cluster.models import children_of, history_of, redacted_uri, status_of
from npuserve.cli.cluster.requests import update_in_progress
from npuserve.cli.output import OutputModel
from npuserve.kube_client.connection import Connection
from npuserve.kube_objects import kinds
from npuserve.plan.revisions.served import has_served
from npuserve.plan.rollout.state import Phase
from npuserve.render.revision import Revision
from npuserve_runtime.contract.failure import CommandError, Reason

Outcome = Literal[
    "Serving",
    "RollingOut",
    "Canary",
    "Superseded",
    "RolledBack",
    "Aborted",
    "NeverServed",
    "Unknown",
]


class RevisionReport(OutputModel):
    revision: str
    created_at: datetime
    served_from: datetime | None
    served_until: datetime | None
    # Both None for a pool's own revision.
    artifact_uri: str | None
    artifact_digest: str | None
    # The pool that runs it, if it has no pods of its own.
    pool: str | None
    outcome: Outcome
    # Of one that was rolled back or aborted.
    rolled_back_at: datetime | None
    reason: str | None
    message: str | None
    log: str | None


class HistoryReport(OutputModel):
    name: str
    namespace: str
    # Oldest first.
    revisions: list[RevisionReport]
    # While a rollback by hand holds.
    to_commit: ChangeToCommit | None


@dataclass(frozen=True)
class Revisions:
    body: Json
    status: ModelStatus
    # By name, with when each was first stored. The one that was desired last comes first.
    stored: dict[str, tuple[Revision, datetime]]

    @classmethod
    def of(cls, body: Json, records: list[Json]) -> "Revisions":
        created = {r["metadata"]["name"]: r["metadata"]["creationTimestamp"] for r in records}
        stored: dict[str, tuple[Revision, datetime]] = {}
        for record, revision in history_of(records, []).records:
            stored.setdefault(
                revision.name, (revision, datetime.fromisoformat(created[record.name]))
            )
        return cls(body, status_of(body), stored)

    def report(self) -> HistoryReport:
        hold, metadata = self.status.rollback, self.body["metadata"]
        held = self.stored.get(hold.revision) if hold and not hold.failed else None
        oldest_first = sorted(self.stored.values(), key=lambda each: each[1], reverse=True)[::-1]
        return HistoryReport(
            name=resource_name(self.body),
            namespace=metadata["namespace"],
            revisions=[self._describe(*each) for each in oldest_first],
            to_commit=change_to_commit(self.body, held[0]) if held else None,
        )

    def named(self, name: str) -> Revision:
        if name not in self.stored:
            raise CommandError(f"no revision {name!r} is stored. {self._see_history}")
        return self.stored[name][0]

    def previous(self) -> Revision:
        """What `rollback` returns to unless it is told."""
        status, rollout = self.status, self.status.rollout
        if rollout.last_good is None:
            raise CommandError("no revision of this model has served yet.")
        if status.rollback and update_in_progress(status) == status.rollback.revision:
            # Running the command twice must not turn the rollback round.
            return self.named(status.rollback.revision)
        # Also just after the operator's own rollback, which the caller may not have seen yet.
        spec_asks_for_another = (Phase.RESOLVING, Phase.ROLLING_BACK, Phase.ROLLED_BACK)
        is_unseen = status.observed_generation < self.body["metadata"]["generation"]
        if update_in_progress(status) or status.phase in spec_asks_for_another:
            return self.named(rollout.last_good)
        if is_unseen:
            raise CommandError(
                "the operator has not yet acted on the latest change, so it is not known which"
                " revision came before. Try again, or name one with --to."
            )
        unfit = {rollout.last_good, *(each.revision for each in rollout.rejected)}
        unrecorded = [n for n, (each, _) in self.stored.items() if has_served(each, status) is None]
        for name in *(each.revision for each in reversed(status.served)), *unrecorded:
            if name in self.stored and name not in unfit:
                return self.named(name)
        raise CommandError(
            f"no good revision from before {rollout.last_good} is stored. {self._see_history}"
        )

    @property
    def _see_history(self) -> str:
        name, namespace = resource_name(self.body), self.body["metadata"]["namespace"]
        return f"See `npuserve history {name} -n {namespace}`."

    def _describe(self, revision: Revision, created_at: datetime) -> RevisionReport:
        name, status = revision.name, self.status
        period = next((each for each in status.served if each.revision == name), None)
        rejection = next((each for each in status.rollout.rejected if each.revision == name), None)
        outcome: Outcome
        if name == status.rollout.last_good and not (rejection and update_in_progress(status)):
            outcome, rejection = "Serving", None
        elif rejection:
            outcome = "Aborted" if rejection.reason == Reason.ABORTED else "RolledBack"
        elif name == status.rollout.target:
            outcome = "Canary" if status.phase == Phase.CANARY else "RollingOut"
        elif (served := has_served(revision, status)) is None:
            outcome = "Unknown"
        else:
            outcome = "Superseded" if served else "NeverServed"
        return RevisionReport(
            revision=name,
            created_at=created_at,
            served_from=period.since if period else None,
            served_until=period.until if period else None,
            artifact_uri=redacted_uri(revision.preferred.artifact["uri"]) or None,
            artifact_digest=revision.preferred.digest or None,
            pool=hosting.pool if (hosting := revision.preferred.hosting) else None,
            outcome=outcome,
            rolled_back_at=rejection.at if rejection else None,
            reason=rejection.reason if rejection else None,
            message=rejection.message if rejection else None,
            log=rejection.log if rejection else None,
        )


def read_revisions(connection: Connection, body: Json) -> Revisions:
    records = children_of(connection, body, kinds.CONTROLLER_REVISION)
    if records is None:
        raise CommandError(f"you may not list ControllerRevisions in {connection.namespace}.")
    return Revisions.of(body, records)
