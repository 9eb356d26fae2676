"""`spec.routing`, and the model's way to the router in the status."""

from typing import Annotated, Literal

from pydantic import Field

from npuserve.api.base import ApiModel, Moment, PositiveCount, Rule, StoredModel

RoutingState = Literal["Joining", "Routed", "Leaving"]


class Routing(ApiModel):
    """How requests are spread over the replicas."""

    mode: Literal["Connection", "LeastLoaded", "Prefix"] | None = None
    """LeastLoaded sends each request to the replica with the most room, through the namespace's
    router. Prefix does so too, but keeps a language model's conversation on the replica that has
    it cached. Default Connection: the Service spreads connections."""
    max_concurrency: Annotated[PositiveCount, Field(le=10_000)] | None = None
    """How many requests each router gives one replica at a time. The rest wait in the router.
    Default: a language model's llm.maxSequences, or enough for two batches if `batching` states
    their size, else 128."""
    max_queue_size: Annotated[PositiveCount, Field(le=1_000)] | None = None
    """How many requests may wait in each router. Further ones get a 503. Default 256."""

    rules = (
        Rule(
            "mode",
            "maxConcurrency and maxQueueSize need mode LeastLoaded or Prefix",
            "!(has(self.maxConcurrency) || has(self.maxQueueSize))"
            " || (has(self.mode) && self.mode != 'Connection')",
            lambda self: self.wants_router or not (self.max_concurrency or self.max_queue_size),
        ),
    )

    @property
    def wants_router(self) -> bool:
        return self.mode not in (None, "Connection")


class RoutingStatus(StoredModel):
    """The model's place in the router. Its layout may change, so read the condition Routed."""

    state: RoutingState
    """The Service leads to the router only while this is Routed."""
    state_since: Moment
    """When that last changed."""
    port: int | None = None
    """The routers' port for its HTTP requests. The next two are for gRPC and metrics."""
