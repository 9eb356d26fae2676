"""Summarises a model's own status, which needs only the right to read the model."""

from datetime import datetime
from typing import Literal, cast, get_args

from pydantic import Field

from npuserve.api import RESTART_ANNOTATION
from npuserve.api.base import Json
from npuserve.api.metadata import stamp_in
from npuserve.api.pool import pool_key, pool_named, resource_name
from npuserve.api.status import ModelStatus
from npuserve.cli.cluster.models import desired_replicas, language_fields, redacted_uri
from npuserve.cli.output import OutputModel
from npuserve.kube_objects.views import pools_named_in
from npuserve.plan.conditions import ConditionType
from npuserve.render.revision import preferred_part
from npuserve_runtime.contract.failure import Reason

State = Literal["Ready", "Reconciling", "Stalled"]
_STATES = get_args(State)
_QUESTION = "'What is the capital of France?'"
_DOCUMENTS = " 'It is Paris.' 'It is raining.'"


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


class CanarySummary(OutputModel):
    revision: str
    traffic_percent: int | None
    requests: int
    errors: int
    old_requests: int
    old_errors: int
    ends_at: datetime
    waiting_for: str | None


class Notice(OutputModel):
    type: str
    reason: str
    message: str


class Summary(OutputModel):
    # A pool's is pool/NAME.
    name: str
    namespace: str
    state: State
    reason: str
    message: str
    since: datetime
    available: bool
    degraded: bool
    suspended: bool
    routed: bool
    rolled_back: bool
    # A member's is its pool, as pool/NAME.
    accelerator: str
    # The one that it asks for, or else the one that it is leaving.
    pool: str | None
    # Of a pool.
    member_count: int | None
    url: str | None
    # Of a model that speaks OpenAI's API: a command that asks it.
    sample_call: str | None
    # Of a language model: how long a replica may take to start, such as 20m.
    startup_time: str | None
    # The spec's, and None for a pool. The digest is of the bytes that serve.
    artifact_uri: str | None
    serving_artifact_uri: str | None
    artifact_digest: str | None
    revision: str | None
    desired_replicas: int = Field(serialization_alias="wantedReplicas")
    ready_replicas: int
    variants: list[VariantSummary]
    rollout: RolloutSummary | None
    canary: CanarySummary | None
    # The last lines of the canary whose failure the model is stalled on.
    canary_log: list[str]
    # The conditions that are present only while they apply.
    notices: list[Notice]

    @property
    def is_well(self) -> bool:
        return self.state == "Ready" and not self.degraded

    @property
    def is_pool(self) -> bool:
        return pool_named(self.name) is not None

    @property
    def is_member(self) -> bool:
        """False once it is on its way to pods of its own."""
        return pool_named(self.accelerator) is not None

    def notice(self, condition_type: str) -> Notice | None:
        return next((each for each in self.notices if each.type == condition_type), None)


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
    holding = {each.type for each in status.conditions if each.status == "True"}
    rejected = status.rollout.rejected if state == "Stalled" else []
    rejection = next((each for each in rejected if f"Revision {each.revision} " in message), None)
    accelerator, wanted = _accelerator(body, status), desired_replicas(spec, status)
    if pool := pool_named(accelerator):
        # Each of the pool's replicas is one of the member's.
        wanted = wanted and (status.replicas or 0)
    hosted = status.pool.revisions if status.pool else []
    language = language_fields(body)
    texts = _QUESTION + _DOCUMENTS * (language.runtime.task == "Rerank")
    call = f"npuserve infer {metadata['name']} -n {metadata['namespace']}"
    return Summary(
        name=resource_name(body),
        namespace=metadata["namespace"],
        state=cast(State, state),
        reason=reason,
        message=message,
        since=condition.last_transition_time if condition else metadata["creationTimestamp"],
        available=ConditionType.AVAILABLE in holding,
        degraded=ConditionType.DEGRADED in holding,
        suspended=bool(spec.get("suspend")),
        routed=ConditionType.ROUTED in holding,
        rolled_back=rejection is not None,
        accelerator=accelerator,
        pool=pool or next((each.pool for each in hosted), None),
        member_count=status.members,
        url=status.url,
        sample_call=f"{call} {texts}" if language.speaks_openai else None,
        startup_time=language.startup_time if language.runtime.is_engine else None,
        artifact_uri=redacted_uri(spec["artifact"]["uri"]) if "artifact" in spec else None,
        serving_artifact_uri=status.artifact_uri and redacted_uri(status.artifact_uri),
        artifact_digest=status.artifact_digest,
        revision=status.revision,
        desired_replicas=wanted,
        ready_replicas=status.ready_replicas or 0,
        variants=[VariantSummary.model_validate(each) for each in status.variants],
        rollout=_rollout(status),
        canary=CanarySummary.model_validate(status.canary) if status.canary else None,
        canary_log=rejection.log.splitlines() if rejection and rejection.log else [],
        notices=[
            Notice.model_validate(each)
            for each in status.conditions
            if each.type not in (*_STATES, "Available")
        ],
    )


def _accelerator(body: Json, status: ModelStatus) -> str:
    spec, hold = body["spec"], status.rollback
    if hold and pools_named_in(body):
        # The rollback may have taken it into a pool, or out of one, against its spec.
        for variant in status.variants:
            if variant.revision == hold.revision:
                return variant.accelerator
    if membership := spec.get("pool"):
        return pool_key(membership["name"])
    return str(spec.get("accelerator", {}).get("type", "cpu"))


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
