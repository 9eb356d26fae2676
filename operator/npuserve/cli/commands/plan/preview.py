"""What applying one manifest would do. It makes no call to the cluster."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

from pydantic import Field

from npuserve.accelerators import Classes
from npuserve.api.artifact import ResolvedArtifact
from npuserve.api.model import InferenceModel
from npuserve.api.pool import pool_spec_of
from npuserve.api.rollout import DEFAULT_DRAIN_TIMEOUT
from npuserve.cli.cluster.changes import Change, changes_between
from npuserve.cli.cluster.models import desired_replicas
from npuserve.cli.commands.plan.members import (
    PoolSpecs,
    check_pool_takes,
    describe_member,
    member_outcome,
    serving_pool,
)
from npuserve.cli.commands.plan.simulation import (
    CapacityCheck,
    Outcome,
    PlannedRollout,
    PlanVerdict,
    worst_case,
)
from npuserve.cli.manifests.rendering import PLACEHOLDER_DIGEST, assumed_artifact
from npuserve.cli.output import OutputModel
from npuserve.cli.terminal import counted
from npuserve.plan.revisions.desired import History, last_restart
from npuserve.plan.revisions.going_back import standing_hold
from npuserve.render.revision import Revision, artifact_key, render_revision
from npuserve.render.variants import Variant, variants_of
from npuserve.settings import Settings
from npuserve_runtime.contract.failure import Failure


class Preview(OutputModel):
    name: str
    namespace: str
    action: Literal["Create", "Update", "None"]
    changes: list[Change]
    restarts_pods: bool
    # None until the artifact has been resolved.
    revision: str | None
    pods: str
    verdict: PlanVerdict
    explanation: str | None = Field(serialization_alias="room")
    # The holders of cards that the scheduler would evict, and those that would give way.
    evicts: Sequence[str] = ()
    gives_way: Sequence[str] = ()


@dataclass(frozen=True)
class LiveModel:
    """The model as it is in the cluster."""

    model: InferenceModel
    history: History
    # The revision of each serving pod that has a node.
    pod_revisions: list[str]


def preview(
    model: InferenceModel,
    live: LiveModel | None,
    classes: Classes,
    settings: Settings,
    capacity: CapacityCheck | None,
    pools: PoolSpecs | None = None,
) -> Preview:
    """`live` is None for a new model. `capacity` and `pools` are None if they cannot be seen."""
    changes = changes_between(live.model.spec, model.spec) if live else []
    if live and last_restart(model) != last_restart(live.model):
        before, after = last_restart(live.model), last_restart(model)
        changes.append(Change(field="the restart annotation", before=before, after=after))
    report = Preview(
        name=model.metadata.name,
        namespace=model.metadata.namespace,
        action="Create" if live is None else "Update" if changes else "None",
        changes=changes,
        restarts_pods=False,
        revision=live.model.status.revision if live else None,
        pods="No pod restarts.",
        verdict="NoChange",
        explanation=None,
    )
    if report.action == "None":
        return report
    noun = "pool" if pool_spec_of(model) else "model"
    try:
        revision = _revision(model, live, classes, settings)
        if pools is not None and not standing_hold(model):
            check_pool_takes(model, pools)
    except Failure as failure:
        stalls = f"The {noun} would stall with {failure.reason}: {failure.message}"
        return report.model_copy(update={"verdict": "Blocked", "explanation": stalls})
    for rejection in model.status.rollout.rejected:
        if rejection.revision == revision.name and not model.spec.suspend:
            rolled_back = (
                f"This is revision {revision.name}, which was rolled back ({rejection.reason}) and"
                " is not tried again before `npuserve restart`."
            )
            return report.model_copy(update={"verdict": "Blocked", "explanation": rolled_back})

    pod_revisions = live.pod_revisions if live else []
    kept = {workload.revision for workload in revision.workloads}
    outdated = sum(each not in kept for each in pod_revisions)
    rollout = PlannedRollout(
        (model.metadata.namespace, model.metadata.name),
        revision.workloads,
        replicas=desired_replicas(model.spec.to_json(), model.status),
        running=len(pod_revisions),
        outdated=outdated,
        allow_downtime=model.spec.rollout.allow_downtime,
    )
    is_resolved = all(each.digest != PLACEHOLDER_DIGEST for each in revision.workloads)
    hosting, serves_in = revision.preferred.hosting, serving_pool(model)
    if hosting:
        pods = [describe_member(rollout, hosting.pool, serves_in)]
        outcome = member_outcome(
            rollout,
            hosting.pool,
            pools.get(hosting.pool) if pools else None,
            serves=bool(serves_in or rollout.running),
            is_new=revision.name != model.status.revision,
        )
    else:
        pods, outcome = _describe_pods(rollout, serves_in), _outcome(rollout, capacity, serves_in)
    if live and outdated and live.model.spec.runtime.is_engine:
        # The old pods keep the limit that they started with.
        limit = live.model.spec.rollout.drain_timeout or DEFAULT_DRAIN_TIMEOUT
        pods.append(f"An old pod keeps its cards until its open answers end, for up to {limit}.")
    if model.spec.runtime.is_engine and rollout.new_pods > 0:
        pods.append(f"A new pod may take {model.spec.startup_time} to start.")
    if not is_resolved:
        pods.append("The artifact is fetched first, to learn its digest.")
    return report.model_copy(
        update={
            "restarts_pods": outdated > 0 and rollout.replicas > 0 and not hosting,
            "revision": revision.name if is_resolved else None,
            "pods": " ".join([*(pods or ["No pod runs."]), *_notes(model, revision, noun)]),
            **outcome._asdict(),
        }
    )


def _revision(
    model: InferenceModel, live: LiveModel | None, classes: Classes, settings: Settings
) -> Revision:
    def resolution(variant: Variant) -> ResolvedArtifact:
        key, pinned = artifact_key(variant, last_restart(model)), variant.artifact.digest
        is_engine = variant.runtime.is_engine
        stored = live.history.resolution(key, pinned, with_contents=is_engine) if live else None
        return stored or assumed_artifact(variant)

    hold = standing_hold(model)
    if live and hold and (held := live.history.revision(hold.revision)):
        return held
    variants = variants_of(model, classes)
    resolutions = list(map(resolution, variants))
    fresh = render_revision(variants, resolutions, last_restart(model), settings)
    return live.history.as_stored(fresh) if live else fresh


def _notes(model: InferenceModel, revision: Revision, noun: str) -> Iterator[str]:
    if model.spec.suspend:
        yield f"The {noun} holds no card while spec.suspend is set."
    if hold := model.status.rollback:
        if standing_hold(model) and hold.failed:
            yield f"The rollback by hand to revision {hold.revision} has failed."
        elif standing_hold(model):
            yield f"The rollback by hand to revision {hold.revision} still holds."
        elif revision.name == hold.revision:
            yield f"The spec then agrees with the rollback by hand to revision {hold.revision}."
        else:
            yield f"This ends the rollback by hand to revision {hold.revision}."


def _outcome(
    rollout: PlannedRollout, capacity: CapacityCheck | None, serves_in: str | None
) -> Outcome:
    if rollout.replicas == 0 and (rollout.running or serves_in):
        return Outcome("Downtime", "Every replica stops, and nothing answers.")
    if not rollout.outdated and rollout.replicas <= rollout.running:
        return Outcome("NoChange", None)
    return capacity.check(rollout) if capacity else Outcome("Unknown", worst_case(rollout))


def _describe_pods(rollout: PlannedRollout, serves_in: str | None) -> list[str]:
    replaced = min(rollout.outdated, rollout.replicas)
    parts = []
    if rollout.running:
        verb = "restarts" if replaced == 1 else "restart"
        parts.append(f"{counted(replaced, 'pod')} {verb}." if replaced else "No pod restarts.")
    if growth := rollout.replicas - rollout.running:
        verb = "start" if growth > 0 else "stop"
        parts.append(f"{counted(abs(growth), 'pod')} {verb}{'s' if abs(growth) == 1 else ''}.")
    if serves_in and rollout.replicas:
        parts.append(f"The pool {serves_in} serves it until its own pods are ready.")
    return parts
