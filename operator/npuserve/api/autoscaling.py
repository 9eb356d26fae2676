"""`spec.autoscaling`, and the autoscaler's state in the status."""

from typing import Annotated, Literal

from pydantic import Field

from npuserve.api.base import (
    ApiModel,
    Count,
    Duration,
    Flag,
    Moment,
    PositiveCount,
    Rule,
    StoredModel,
    Text,
)
from npuserve.api.runtime import MetricName

SleepState = Literal["Awake", "OpeningPort", "Diverting", "Dozing", "Asleep", "Waking"]


class LoadMetrics(ApiModel):
    """The Prometheus metrics in which a custom server tells its load. All labels are summed."""

    in_flight: MetricName
    """A gauge of the requests that are running or queued."""
    requests: MetricName | None = None
    """A counter of requests. It shows those that begin and end between two readings."""


class Autoscaling(ApiModel):
    """Follows the requests that are running or queued. Overrides `replicas`."""

    min_replicas: Count = 1
    """The fewest replicas. With 0, an idle model frees its cards until the next request."""
    max_replicas: Annotated[PositiveCount, Field(le=100_000)]
    """The most replicas, those on fallbacks included."""
    target_concurrency: PositiveCount = 16
    """How many running and queued requests one replica should have."""
    scale_down_after: Duration = "2m"
    """How long the load must stay low before each step down. A step stops at most half."""
    idle_after: Duration = "5m"
    """With minReplicas 0: how long after the last request the model goes to sleep."""
    yield_after: Duration | None = None
    """With minReplicas 0: idle this long, it sleeps as soon as another model needs its cards."""
    wake_timeout: Duration = "2m"
    """With minReplicas 0: how long a request waits for the model before it gets a 503."""
    sleep_despite_network_policy: Flag = False
    """Sleep even if a NetworkPolicy selects the pods. The activator ignores such policies."""
    metrics: LoadMetrics | None = None
    """For the custom runtime: the metrics to follow."""

    rules = (
        Rule(
            "maxReplicas",
            "maxReplicas must be at least minReplicas",
            "self.maxReplicas >= self.minReplicas",
            lambda self: self.max_replicas >= self.min_replicas,
        ),
        Rule(
            "metrics",
            "minReplicas 0 needs metrics.requests, or a busy model could be taken for idle",
            "self.minReplicas > 0 || !has(self.metrics) || has(self.metrics.requests)",
            lambda self: bool(self.min_replicas or not self.metrics or self.metrics.requests),
        ),
        Rule.between("scaleDownAfter", "5s", "1h"),
        Rule.between("idleAfter", "5s", "720h"),
        Rule.between("yieldAfter", "5s", "720h", is_optional=True),
        Rule.between("wakeTimeout", "1s", "1h"),
    )


class AutoscalingStatus(StoredModel):
    """The autoscaler's internal state. Its layout may change, so read the conditions."""

    replicas: int
    """How many replicas are desired."""
    scaled_at: Moment
    """When that last changed."""
    state: SleepState
    """Where the model stands between awake and asleep."""
    state_since: Moment
    """When that last changed."""
    activator_port: int | None = None
    """Unless it is awake: the activators' port for its HTTP requests. The next one is for gRPC."""
    woken_at: Text | None = None
    """The last value of the annotation npuserve.io/woken-at."""
