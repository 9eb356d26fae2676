"""`ModelPool`, and the model that stands for it in the plan."""

from typing import Annotated, Literal

from pydantic import Field

from npuserve.api.artifact import Artifact
from npuserve.api.autoscaling import Autoscaling
from npuserve.api.base import (
    AbsolutePath,
    ApiModel,
    Count,
    Flag,
    Image,
    Json,
    KeyRef,
    NameRef,
    PositiveCount,
    Rule,
    Size,
)
from npuserve.api.metadata import Metadata
from npuserve.api.model import Accelerator, InferenceModel, ModelSpec
from npuserve.api.pod import PodSettings
from npuserve.api.rollout import Replacing, Rollout
from npuserve.api.routing import Routing
from npuserve.api.runtime import Runtime
from npuserve.api.status import ModelStatus

# Where pools and models are named together, a pool has this before its name. No model can.
POOL_PREFIX = "pool/"


def pool_key(name: str) -> str:
    return f"{POOL_PREFIX}{name}"


def pool_named(key: str) -> str | None:
    """None for a model's name."""
    return key.removeprefix(POOL_PREFIX) if key.startswith(POOL_PREFIX) else None


def own_name(key: str) -> str:
    """A model's or a pool's name as the API server knows it."""
    return key.removeprefix(POOL_PREFIX)


def resource_name(body: Json) -> str:
    """Of an object as it is stored, with the prefix if it is a pool."""
    name: str = body["metadata"]["name"]
    return pool_key(name) if body.get("kind") == "ModelPool" else name


class Capacity(ApiModel):
    """What one replica keeps loaded. Past it, the least recently used member is unloaded."""

    models: PositiveCount | None = None
    """How many members. Default: any number."""
    memory: Size | None = None
    """How much of its cards' memory they may take together, such as 14Gi. Default: any."""


class Credentials(ApiModel):
    """What the members may refer to. A running pod cannot be given a further Secret."""

    secret_ref: NameRef | None = None
    """A Secret with the credentials of the members' artifacts."""
    ca_bundle_ref: KeyRef | None = None
    """The ConfigMap key that holds the CA certificates of their stores."""
    api_key_secret_refs: Annotated[list[NameRef], Field(max_length=32)] = []
    """The Secrets that hold their API keys."""


class PoolRuntime(ApiModel):
    """The built-in server that runs the members."""

    image: Image | None = None
    """The server's image. Default: from the class."""
    python: AbsolutePath | None = None
    """Run each member's backend in a worker process under this interpreter."""


class PoolSpec(ApiModel):
    """Which hardware the members share, and how much of it."""

    accelerator: Accelerator = Accelerator()
    """The hardware of one replica. Default: a CPU."""
    replicas: Count = 1
    """How many pods serve, unless autoscaling is set. Each of them serves every member."""
    suspend: Flag | None = None
    """While true, the pool holds no card and wakes for nothing."""
    autoscaling: Autoscaling | None = None
    """Follows the load of all members together, down to no replica at all if you wish."""
    capacity: Capacity = Capacity()
    """What one replica keeps loaded. Past it, the least recently used member is unloaded."""
    credentials: Credentials = Credentials()
    """What the members may refer to. A running pod cannot be given a further Secret."""
    runtime: PoolRuntime = PoolRuntime()
    """The built-in server that runs the members."""
    rollout: Replacing = Replacing()
    """How a change to the pool replaces its pods."""
    routing: Routing | None = None
    """How requests are spread over the replicas, for each member that does not say."""
    pod: PodSettings = PodSettings()
    """Settings of the pool's pods."""

    @property
    def claims(self) -> dict[str, str]:
        """The name of each claim's volume, by the claim."""
        claims = ((each.persistent_volume_claim, each.name) for each in self.pod.volumes)
        return {claim.claim_name: volume for claim, volume in claims if claim}

    rules = (
        Rule(
            "autoscaling",
            "autoscaling.metrics is for the custom runtime, which a pool cannot run",
            "!has(self.autoscaling) || !has(self.autoscaling.metrics)",
            lambda self: not (self.autoscaling and self.autoscaling.metrics),
        ),
        Rule(
            "routing",
            "routing.mode Prefix is for a language model, which a pool cannot run",
            "!has(self.routing) || !has(self.routing.mode) || self.routing.mode != 'Prefix'",
            lambda self: not self.routing or self.routing.mode != "Prefix",
        ),
    )


class StandInSpec(ModelSpec):
    """A pool's replicas roll, scale and wait for cards as those of a model without an artifact."""

    of_pool: PoolSpec


class ModelPool(ApiModel):
    """Pods that serve many small models of their namespace, which share the pods' cards."""

    api_version: Literal["npuserve.io/v1alpha1"]
    kind: Literal["ModelPool"]
    metadata: Metadata
    spec: PoolSpec
    """Which hardware the members share, and how much of it."""
    status: ModelStatus = ModelStatus()
    """What serves now, and what is wrong."""

    def stand_in(self) -> InferenceModel:
        spec = self.spec
        shared = ("accelerator", "replicas", "suspend", "autoscaling", "pod")
        return InferenceModel.model_construct(
            api_version=self.api_version,
            kind=self.kind,
            metadata=self.metadata.model_copy(update={"name": pool_key(self.metadata.name)}),
            spec=StandInSpec.model_construct(
                artifact=Artifact.model_construct(uri=""),
                runtime=Runtime(image=spec.runtime.image, python=spec.runtime.python),
                rollout=Rollout(**dict(spec.rollout)),
                of_pool=spec,
                **{name: getattr(spec, name) for name in shared},
            ),
            status=self.status,
        )


def pool_spec_of(model: InferenceModel) -> PoolSpec | None:
    """None unless the model stands for a pool."""
    return model.spec.of_pool if isinstance(model.spec, StandInSpec) else None


def read_resource(body: object) -> InferenceModel:
    """An InferenceModel, or what stands for a ModelPool. Raises ValidationError."""
    if isinstance(body, dict) and body.get("kind") == "ModelPool":
        return ModelPool.from_json(body).stand_in()
    return InferenceModel.from_json(body)
