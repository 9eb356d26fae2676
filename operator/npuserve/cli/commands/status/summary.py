"""Summarises a model's own status, which needs only the right to read the model."""

from datetime import datetime
from typing import Literal, cast, get_args

from pydantic import Field

from npuserve.api import RESTART_ANNOTATION
from npuserve.api.base import Json
from npuserve.api.metadata import stamp_in
from npuserve.api.status import ModelStatus
from npuserve.cli.cluster.models import desired_replicas, redacted_uri
from npuserve.cli.output import OutputModel
from npuserve.render.revision import preferred_part
from npuserve_runtime.contract.failure import Reason

State = Literal["Ready", "Reconciling", "Stalled"]
_STATES = get_args(State)


class VariantSummary(OutputModel):
    accelerator: str
    revision: str
    replicas: int
    ready_replicas: int


class RolloutSummary(OutputModel):
    from_revision: str | None
    to_revision: str
    ready_replicas: int
    old_ready_replicas: int


class Notice(OutputModel):
    type: str
    reason: str
    message: str


class Summary(OutputModel):
    name: str
    namespace: str
    state: State
    reason: str
    message: str
    since: datetime
    available: bool
    rolled_back: bool
    accelerator: str
    url: str | None
    artifact_uri: str
    artifact_digest: str | None
    revision: str | None
    desired_replicas: int = Field(serialization_alias="wantedReplicas")
    ready_replicas: int
    variants: list[VariantSummary]
    rollout: RolloutSummary | None
    # The conditions that are present only while they apply.
    notices: list[Notice]


def summarise(body: Json) -> Summary:
    metadata, spec = body["metadata"], body["spec"]
    status = ModelStatus.from_json(body.get("status", {}))
    true_states = (c for c in status.conditions if c.type in _STATES and c.status == "True")
    condition = next(true_states, None)
    # A restart changes only an annotation, and so not the generation.
    asked = stamp_in(metadata.get("annotations", {}), RESTART_ANNOTATION)
    is_observed = status.observed_generation >= metadata["generation"] and (
        asked in ("", status.rollout.restarted_at)
    )
    if condition and is_observed:
        state, reason, message = condition.type, condition.reason, condition.message
    else:
        state, reason = "Reconciling", Reason.NOT_OBSERVED
        message = "The operator has not yet acted on the latest change."
    available = status.condition("Available")
    return Summary(
        name=metadata["name"],
        namespace=metadata["namespace"],
        state=cast(State, state),
        reason=reason,
        message=message,
        since=condition.last_transition_time if condition else metadata["creationTimestamp"],
        available=available is not None and available.status == "True",
        rolled_back=state == "Stalled"
        and any(f"Revision {each.revision} " in message for each in status.rollout.rejected),
        accelerator=spec.get("accelerator", {}).get("type", "cpu"),
        url=status.url,
        artifact_uri=redacted_uri(spec["artifact"]["uri"]),
        artifact_digest=status.artifact_digest,
        revision=status.revision,
        desired_replicas=desired_replicas(spec, status),
        ready_replicas=status.ready_replicas or 0,
        variants=[VariantSummary.model_validate(each) for each in status.variants],
        rollout=_rollout(status),
        notices=[
            Notice.model_validate(each)
            for each in status.conditions
            if each.type not in (*_STATES, "Available")
        ],
    )


def _rollout(status: ModelStatus) -> RolloutSummary | None:
    target, last_good = status.rollout.target, status.rollout.last_good
    if target is None:
        return None
    new = [v for v in status.variants if preferred_part(v.revision) == preferred_part(target)]
    old = [variant for variant in status.variants if variant not in new]
    if not old and last_good in (None, target):
        return None
    return RolloutSummary(
        from_revision=old[0].revision if old and last_good == target else last_good,
        to_revision=target,
        ready_replicas=sum(variant.ready_replicas for variant in new),
        old_ready_replicas=sum(variant.ready_replicas for variant in old),
    )
