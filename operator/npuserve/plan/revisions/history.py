"""The revisions that are stored in the cluster, as ControllerRevisions."""

import contextlib
import json
from collections.abc import Iterator

from pydantic import ValidationError

from npuserve.api.artifact import ResolvedArtifact
from npuserve.api.base import Json
from npuserve.plan.observed import ControllerRevision, Observed
from npuserve.render.revision import Revision, Workload, record_name, revision_record

# Besides those in use. Reverting to one of them brings back its very bytes.
_HISTORY_LIMIT = 10


class History:
    def __init__(self, observed: Observed) -> None:
        self._observed = observed
        self._newest_first: list[tuple[ControllerRevision, Revision]] = []
        self._unreadable: list[ControllerRevision] = []
        for stored in sorted(observed.records, key=lambda each: (-each.revision, each.name)):
            try:
                self._newest_first.append((stored, Revision.from_json(stored.data)))
            except ValidationError:
                self._unreadable.append(stored)

    def revision(self, name: str | None) -> Revision | None:
        stored = next((each for _, each in self._newest_first if each.name == name), None)
        if stored is None and name is not None:
            # Someone deleted its ControllerRevision, but its Deployment says the same.
            workload = self.workload_of_revision(name)
            if workload and not workload.is_fallback:
                return Revision(format=1, workloads=[workload])
        return stored

    def workload_named(self, name: str) -> Workload | None:
        return next((each for each in self._workloads() if each.name == name), None)

    def workload_of_revision(self, revision: str) -> Workload | None:
        return next((each for each in self._workloads() if each.revision == revision), None)

    def as_stored(self, fresh: Revision) -> Revision:
        """Each variant in the form that it was first rendered in, so that its pods stay."""
        workloads = [self.workload_of_revision(each.revision) or each for each in fresh.workloads]
        return fresh.model_copy(update={"workloads": workloads})

    def resolution(self, artifact_key: str, digest: str | None) -> ResolvedArtifact | None:
        """The latest one for this key, and for this digest if one is given."""
        for workload in self._workloads():
            if workload.artifact_key == artifact_key and digest in (None, workload.digest):
                return workload.resolved
        return None

    def _workloads(self) -> Iterator[Workload]:
        for _, revision in self._newest_first:
            yield from revision.workloads
        for deployment in self._observed.deployments:
            with contextlib.suppress(ValueError, TypeError, RecursionError):
                fields = json.loads(deployment.summary) | {"template": deployment.template}
                yield Workload.from_json(fields)

    def to_keep(self, desired: Revision | None, in_use: list[Revision]) -> list[Json]:
        """The ControllerRevisions to keep, with the desired revision's as the newest."""
        model = self._observed.model
        running = {deployment.name for deployment in self._observed.deployments}
        running |= {workload.name for revision in in_use for workload in revision.workloads}
        # One that a later release wrote is not ours to judge.
        kept = {each.name: each for each in self._unreadable}
        for age, (existing, revision) in enumerate(self._newest_first):
            if age < _HISTORY_LIMIT or all(each.name in running for each in revision.workloads):
                kept[existing.name] = existing

        for revision in [*in_use, *filter(None, [desired])]:
            name = record_name(model, revision)
            stored = kept.get(name)
            newest = max((each.revision for each in kept.values()), default=0)
            if stored is None:
                kept[name] = ControllerRevision(name, newest + 1, revision.to_json())
            elif revision is desired and stored.revision < newest:
                kept[name] = ControllerRevision(name, newest + 1, stored.data)
        return [revision_record(model, r.name, r.data, r.revision) for r in kept.values()]
