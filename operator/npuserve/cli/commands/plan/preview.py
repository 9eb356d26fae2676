"""What applying one manifest would do. It reads nothing itself."""

from dataclasses import dataclass
from typing import Literal

from npuserve.accelerators import Classes
from npuserve.api.artifact import ResolvedArtifact
from npuserve.api.model import InferenceModel
from npuserve.api.status import ModelStatus
from npuserve.cli.commands.plan.changes import Change, changes_between
from npuserve.cli.commands.plan.simulation import Forecaster, Move, Verdict, worst_case
from npuserve.cli.manifests import rendering
from npuserve.cli.output import Report, counted
from npuserve.cli.reports.summary import wanted_replicas
from npuserve.plan.revisions.desired import last_restart
from npuserve.plan.revisions.history import History
from npuserve.render.revision import Revision, artifact_key, render_revision
from npuserve.render.variants import Variant, variants_of
from npuserve.settings import Settings
from npuserve_runtime.contract.failure import Failure


class Preview(Report):
    name: str
    namespace: str
    action: Literal["Create", "Update", "None"]
    changes: list[Change]
    restarts_pods: bool
    # None until the artifact has been resolved.
    revision: str | None
    pods: str
    verdict: Verdict
    room: str | None


@dataclass(frozen=True)
class Present:
    """The model as it is in the cluster."""

    model: InferenceModel
    history: History
    # The revision of each serving pod that has a node.
    placed: list[str]


@dataclass(frozen=True)
class Surroundings:
    classes: Classes
    settings: Settings
    # None if the caller may not list nodes.
    forecaster: Forecaster | None


def preview(model: InferenceModel, present: Present | None, around: Surroundings) -> Preview:
    changes = changes_between(present.model.spec, model.spec) if present else []
    if present and last_restart(model) != last_restart(present.model):
        before, after = last_restart(present.model), last_restart(model)
        changes.append(Change(field="the restart annotation", before=before, after=after))
    report = Preview(
        name=model.metadata.name,
        namespace=model.metadata.namespace,
        action="Create" if present is None else "Update" if changes else "None",
        changes=changes,
        restarts_pods=False,
        revision=present.model.status.revision if present else None,
        pods="No pod restarts.",
        verdict="NoChange",
        room=None,
    )
    if report.action == "None":
        return report
    try:
        revision = _revision(model, present, around)
    except Failure as failure:
        stalls = f"The model would stall with {failure.reason}: {failure.message}"
        return report.model_copy(update={"verdict": "Blocked", "room": stalls})
    if rejection := _rejection(revision, model.status):
        return report.model_copy(update={"verdict": "Blocked", "room": rejection})

    placed = present.placed if present else []
    kept = {workload.revision for workload in revision.workloads}
    outdated = sum(each not in kept for each in placed)
    move = Move(
        f"{model.metadata.namespace}/{model.metadata.name}",
        revision.workloads,
        replicas=wanted_replicas(model.spec.to_json(), model.status),
        running=len(placed),
        outdated=outdated,
        allow_downtime=model.spec.rollout.allow_downtime,
    )
    is_resolved = all(each.digest != rendering.DIGEST for each in revision.workloads)
    verdict, room = _room(move, around.forecaster)
    return report.model_copy(
        update={
            "restarts_pods": outdated > 0 and move.replicas > 0,
            "revision": revision.name if is_resolved else None,
            "pods": _describe_pods(move, is_resolved),
            "verdict": verdict,
            "room": room,
        }
    )


def _revision(model: InferenceModel, present: Present | None, around: Surroundings) -> Revision:
    def resolution(variant: Variant) -> ResolvedArtifact:
        key, pinned = artifact_key(variant, last_restart(model)), variant.artifact.digest
        stored = present.history.resolution(key, pinned) if present else None
        return stored or ResolvedArtifact(pinned or rendering.DIGEST)

    variants = variants_of(model, around.classes)
    resolutions = list(map(resolution, variants))
    fresh = render_revision(variants, resolutions, last_restart(model), around.settings)
    return present.history.as_stored(fresh) if present else fresh


def _rejection(revision: Revision, status: ModelStatus) -> str | None:
    for rejection in status.rollout.rejected:
        if rejection.revision == revision.name:
            return (
                f"This is revision {revision.name}, which was rolled back ({rejection.reason}) and"
                " is not tried again before `npuserve restart`."
            )
    return None


def _room(move: Move, forecaster: Forecaster | None) -> tuple[Verdict, str | None]:
    if move.replicas == 0 and move.running:
        return "Downtime", "Every replica stops, and nothing answers."
    if not move.outdated and move.replicas <= move.running:
        return "NoChange", None
    return forecaster.forecast(move) if forecaster else ("Unknown", worst_case(move))


def _describe_pods(move: Move, is_resolved: bool) -> str:
    replaced = min(move.outdated, move.replicas)
    parts = []
    if move.running:
        verb = "restarts" if replaced == 1 else "restart"
        parts.append(f"{counted(replaced, 'pod')} {verb}." if replaced else "No pod restarts.")
    if growth := move.replicas - move.running:
        verb = "start" if growth > 0 else "stop"
        parts.append(f"{counted(abs(growth), 'pod')} {verb}{'s' if abs(growth) == 1 else ''}.")
    if not is_resolved:
        parts.append("The artifact is fetched first, to learn its digest.")
    return " ".join(parts) or "No pod runs."
