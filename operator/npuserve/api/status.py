"""`status` of an InferenceModel. It is also the operator's only memory of a rollout."""

from typing import Annotated, Literal

from pydantic import Field

from npuserve.api.autoscaling import AutoscalingStatus
from npuserve.api.base import Moment, StoredModel, Text

MAX_REJECTIONS = 16
MAX_FETCH_FAULTS = 16
MAX_VARIANTS = 32
MAX_MESSAGE = 4000


class Condition(StoredModel):
    """One aspect of the model's state."""

    type: Text
    """Ready, Available, Reconciling or Stalled, and others while they apply."""
    status: Literal["True", "False", "Unknown"]
    """Whether the condition is true."""
    reason: Text
    """The cause, as one word."""
    message: Text
    """The cause in full, and what to do next."""
    observed_generation: int
    """The generation that it describes."""
    last_transition_time: Moment
    """When its status last changed."""


class VariantStatus(StoredModel):
    """The replicas of one revision on one kind of hardware."""

    accelerator: Text
    """The accelerator's type."""
    revision: Text
    """The revision that they run."""
    deployment: Text
    """Their Deployment."""
    replicas: int
    """How many are desired."""
    ready_replicas: int
    """How many serve."""


class Rejection(StoredModel):
    """A revision that was rolled back."""

    revision: Text
    """The revision."""
    reason: Text
    """Why, as one word."""
    message: Text
    """Why, in full."""


class FetchFault(StoredModel):
    """Why a Job that fetches the artifact failed. It outlives the Job, which is run again."""

    job: Text
    """The Job's name."""
    reason: Text
    """Why, as one word."""
    message: Text
    """Why, in full."""


class Handover(StoredModel):
    """Old pods are stopping, and new ones wait for their cards."""

    pool: Text | None = None
    """The resource or device class of the cards."""
    goal: int
    """How many new pods will have such cards once it is done."""
    freed_at: Moment | None = None
    """When the old pods were gone."""


class Reservation(StoredModel):
    """Other models hold back their waiting pods, so that a freed card stays with this one."""

    pool: Text
    """The resource or device class of the cards."""
    since: Moment
    """When the reservation was made. The oldest one wins."""


class RolloutStatus(StoredModel):
    """The rollout's internal state. Its layout may change, so read the conditions and the phase."""

    last_good: Text | None = None
    """The revision that a rollback returns to."""
    target: Text | None = None
    """The revision that the replicas move to."""
    restarted_at: Text | None = None
    """The last restart that was asked for."""
    peak_ready: int = 0
    """The most replicas of the target that have been ready."""
    progress_at: Moment | None = None
    """When the deadline last started. Absent while it is paused."""
    canary_started_at: Moment | None = None
    """When the canary replicas were all ready."""
    verified: Annotated[bool, Field(alias="proven")] = False
    """Whether the target has passed its checks and its canary."""
    verified_on_fallback: Annotated[bool, Field(alias="provenOnFallback")] = False
    """Whether only a fallback passed the canary, so that the preferred variant has yet to."""
    fetched: bool = False
    """Whether a Job fetched the target's artifact as this update began."""
    ready_before_swap: int = 0
    """How many replicas served before one was stopped for its cards. The next waits for as many."""
    handover: Handover | None = None
    """The cards that are passing from old pods to new ones."""
    reservation: Annotated[Reservation | None, Field(alias="claim")] = None
    """The reservation of cards that other models leave to this one."""
    rejected: Annotated[list[Rejection], Field(max_length=MAX_REJECTIONS)] = []
    """Revisions that were rolled back, and are not tried again before a restart."""
    fetch_faults: Annotated[list[FetchFault], Field(max_length=MAX_FETCH_FAULTS)] = []
    """Why the Jobs that fetch the artifact last failed."""


class ModelStatus(StoredModel):
    """What serves now, and what is wrong."""

    observed_generation: int = -1
    """The generation that this status describes."""
    conditions: Annotated[
        list[Condition],
        Field(
            max_length=16,
            json_schema_extra={
                "x-kubernetes-list-type": "map",
                "x-kubernetes-list-map-keys": ["type"],
            },
        ),
    ] = []
    """Ready, Reconciling and Stalled as kstatus defines them, and Available."""
    # Not an enum, since an operator must read a status that a newer one wrote.
    phase: Text | None = None
    """The rollout's phase: Resolving, Starting, Verifying, Canary, Progressing, Finishing,
    Complete, RollingBack or RolledBack. The conditions say whether the model is well."""
    service_name: Text | None = None
    """The Service, with the ports http 8000, grpc 8001 and metrics 8002."""
    url: Text | None = None
    """Where to send HTTP requests."""
    revision: Text | None = None
    """The revision that serves."""
    artifact_digest: Text | None = None
    """The digest of the bytes that serve."""
    replicas: int | None = None
    """How many pods exist."""
    ready_replicas: int | None = None
    """How many pods serve."""
    selector: Text | None = None
    """The label selector of the serving pods."""
    variants: Annotated[list[VariantStatus], Field(max_length=MAX_VARIANTS)] = []
    """The replicas by revision and hardware."""
    rollout: RolloutStatus = RolloutStatus()
    """The rollout's internal state. Its layout may change, so read the conditions and the phase."""
    autoscaling: AutoscalingStatus | None = None
    """The autoscaler's internal state. Its layout may change, so read the conditions."""

    def condition(self, condition_type: str) -> Condition | None:
        return next((each for each in self.conditions if each.type == condition_type), None)
