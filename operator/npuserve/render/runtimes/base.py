"""What a runtime module gives the pod builder: `render(variant, settings) -> Server`."""

from dataclasses import dataclass, field

from npuserve.api.base import ApiModel, Json
from npuserve.render.variants import Variant
from npuserve_runtime.contract import layout, metrics
from npuserve_runtime.contract.failure import Failure
from npuserve_runtime.contract.reasons import Reason


class Series(ApiModel):
    """The sum of a metric's samples that have these labels, times `scale`."""

    name: str
    labels: dict[str, str] = {}
    scale: float = 1


class Metrics(ApiModel):
    """How to read a pod's traffic. Each figure is the sum of its series. Revisions store this."""

    path: str = "/metrics"
    successes: list[Series] = []
    # The server's own failures, not the callers' mistakes.
    errors: list[Series] = []
    duration_seconds: list[Series] = []
    duration_count: list[Series] = []
    # Accepted and not yet answered, queued ones included.
    in_flight: list[Series] = []


OUR_METRICS = Metrics(
    successes=[Series(name=metrics.REQUESTS, labels={metrics.OUTCOME: metrics.SUCCESS})],
    errors=[Series(name=metrics.REQUESTS, labels={metrics.OUTCOME: metrics.SERVER_ERROR})],
    duration_seconds=[Series(name=f"{metrics.REQUEST_DURATION}_sum")],
    duration_count=[Series(name=f"{metrics.REQUEST_DURATION}_count")],
    in_flight=[Series(name=metrics.REQUESTS_IN_FLIGHT)],
)


@dataclass(frozen=True)
class Server:
    """The runtime's part of a pod.

    The builder adds the image, cards, security context, probes, NPUSERVE_* variables and the
    mounts of the artifact, the work folder, the home folder and /tmp.
    """

    # None keeps the image's own entry point. Put text from the spec through `literal`.
    command: list[str] | None
    args: list[str] = field(default_factory=list)
    env: list[Json] = field(default_factory=list)
    http_port: int = layout.HTTP_PORT
    grpc_port: int | None = layout.GRPC_PORT
    metrics_port: int | None = layout.METRICS_PORT
    # Where the two paths below answer. None: the HTTP port.
    probe_port: int | None = None
    # None: ready once the HTTP port accepts connections.
    readiness_path: str | None = "/v2/health/ready"
    # None: no liveness probe.
    liveness_path: str | None = "/v2/health/live"
    # If not, that path is probed only after the pod has been ready.
    is_live_while_loading: bool = False
    metrics: Metrics | None = OUR_METRICS
    # Runs in the utility image once the artifact is verified, with the same mounts and config.
    prepare_command: list[str] | None = None
    # Folders that it wrote under the work folder, by the path where the server sees them.
    work_mounts: dict[str, str] = field(default_factory=dict)
    # The size of /dev/shm, unless the class asks for more.
    shared_memory: str | None = None
    requests: dict[str, str] = field(default_factory=lambda: {"cpu": "100m", "memory": "128Mi"})


def unsupported(variant: Variant, field_path: str, advice: str = "Remove it.") -> Failure:
    return Failure(
        Reason.UNSUPPORTED_FIELD,
        f"The {variant.runtime_name} runtime cannot honour {variant.path}.{field_path}. {advice}",
    )


def refuse_fields(variant: Variant, *field_paths: str, advice: str = "Remove it.") -> None:
    """Raises for the first of these that is set. Paths look like `batching.maxDelay`."""
    blocks = {"runtime": variant.runtime.to_json(), "batching": variant.batching.to_json()}
    for field_path in field_paths:
        block, name = field_path.split(".")
        if name in blocks[block]:
            raise unsupported(variant, field_path, advice)
