"""`status` of an InferenceModel. It is also the operator's only memory of a rollout."""

from typing import Annotated, Literal

from pydantic import Field

from npuserve.api.autoscaling import AutoscalingStatus
from npuserve.api.base import Moment, StoredModel, Text, TextMap
from npuserve.api.cards import CardsStatus
from npuserve.api.membership import MemberStatus
from npuserve.api.routing import RoutingStatus
from npuserve.api.steering import RequestStatus, RollbackHold, ServedRevision

MAX_REJECTIONS = 16
MAX_SERVED = 16
MAX_COUNTED_PODS = 1000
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


class CountedPod(StoredModel):
    """A pod's counters, as they were last read."""

    uid: Text
    """The pod."""
    successes: int = 0
    """How many requests it had answered well."""
    errors: int = 0
    """How many it had answered with a server error."""
    client_errors: int = 0
    """How many it had refused with a client error."""
    since: Moment
    """When it was first read."""


class CanaryTally(StoredModel):
    """What the canary's counts grow from. Its layout may change."""

    pods: Annotated[list[CountedPod], Field(max_length=MAX_COUNTED_PODS)] = []
    """The pods of both revisions."""
    called_at: Moment | None = None
    """When a pod last showed that the model has callers."""
    unreadable_since: Moment | None = None
    """Since when metrics that the verdict needs cannot be read."""


class CanaryStatus(StoredModel):
    """The canary that is being judged."""

    revision: Text
    """Its revision."""
    traffic_percent: int | None = None
    """The share of the requests that the router gives it."""
    requests: int = 0
    """How many requests it has answered."""
    errors: int = 0
    """How many of those answers were server errors."""
    client_errors: int = 0
    """How many further requests it has refused with a client error."""
    old_requests: int = 0
    """How many requests the old revision has answered meanwhile."""
    old_errors: int = 0
    """How many of those answers were server errors."""
    ends_at: Moment
    """When its duration is over."""
    waiting_for: Text | None = None
    """What it still needs in order to pass, in words."""
    tally: CanaryTally = CanaryTally()
    """What the counts grow from. Its layout may change."""


class Rejection(StoredModel):
    """A revision that was rolled back."""

    revision: Text
    """The revision."""
    reason: Text
    """Why, as one word."""
    message: Text
    """Why, in full."""
    at: Moment | None = None
    """When it was rolled back."""
    log: Text | None = None
    """The last log lines of its canary, if that failed."""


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
    """The pool of a handover, in the form that release 0.1.0 reads."""

    pool: Text
    """The resource or device class of the cards."""
    since: Moment
    """When the handover began."""


class RolloutStatus(StoredModel):
    """The rollout's internal state. Its layout may change, so read the conditions and the phase."""

    last_good: Text | None = None
    """The revision that a rollback returns to."""
    target: Text | None = None
    """The revision that the replicas move to."""
    restarted_at: Text | None = None
    """The last restart that was asked for."""
    key_aliases: TextMap = {}
    """The artifact keys of the revision that a rollback returned to, by their keys of today."""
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
    going_back: bool = False
    """Whether the target is that of a rollback by hand which has yet to finish."""
    unverified: Annotated[list[Text], Field(max_length=MAX_VARIANTS)] = []
    """The Deployments whose revisions have not passed, the target's and those that it followed."""
    last_good_first: bool = False
    """Whether the last good revision must have a ready replica before a canary starts."""
    fetched: bool = False
    """Whether a Job fetched the target's artifact as this update began."""
    ready_before_swap: int = 0
    """How many replicas served before one was stopped for its cards. The next waits for as many."""
    handover: Handover | None = None
    """The cards that are passing from old pods to new ones."""
    reservation: Annotated[Reservation | None, Field(alias="claim")] = None
    """The pool of the handover, for an operator of release 0.1.0."""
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
            max_length=24,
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
    artifact_uri: Text | None = None
    """The URI that those bytes came from."""
    model_name: Text | None = None
    """The name in request paths of the revision that serves."""
    desired_artifact_uri: Text | None = None
    """The URI that the spec asks for."""
    canary: CanaryStatus | None = None
    """The canary, while one is being judged."""
    rollback: RollbackHold | None = None
    """The rollback by hand that overrides the spec, while one does."""
    request: RequestStatus | None = None
    """The last request of `npuserve promote`, `abort` or `rollback`, and the operator's answer."""
    served: Annotated[list[ServedRevision], Field(max_length=MAX_SERVED)] = []
    """The revisions that finished a rollout, oldest first. `npuserve history` shows them."""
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
    cards: CardsStatus = CardsStatus()
    """What the model wants of the cards and could spare. Its layout may change."""
    routing: RoutingStatus | None = None
    """The model's place in the router. Its layout may change, so read the condition Routed."""
    pool: MemberStatus | None = None
    """The model's place in a pool. Its layout may change, so read the conditions."""
    members: int | None = None
    """For a ModelPool: how many models it is asked to serve."""

    def condition(self, condition_type: str) -> Condition | None:
        return next((each for each in self.conditions if each.type == condition_type), None)
