"""Ray Serve and BentoML. A framework adapter serves a model in them, or the user's application."""

from functools import partial

from npuserve.render.runtimes import base
from npuserve.render.runtimes.base import RuntimeDefinition, Server, unsupported
from npuserve.render.variants import Variant
from npuserve_runtime.contract import layout

_APPLICATION_FIELDS = {*base.COMMON_FIELDS, "runtime.application"}
_APPLICATION_ADVICE = {
    **base.USE_CUSTOM,
    **dict.fromkeys(
        ("runtime.backend", "runtime.python", "runtime.maxRequestBytes"),
        "Your own application loads its model and reads its requests. Remove it.",
    ),
    **dict.fromkeys(
        base.TENSOR_FIELDS,
        "The code in {path}.runtime.application decides what it takes and returns. "
        "Remove the field.",
    ),
}
_PADDING_FIELDS = ("batching.buckets", "batching.lengths")


def _adapter(variant: Variant, *, memory: str, shared_memory: str | None = None) -> Server:
    return Server(
        command=variant.runtime.command or ["npuserve-runtime", variant.runtime_name],
        grpc_port=None,
        probe_port=layout.METRICS_PORT,
        readiness_path="/ready",
        liveness_path="/live",
        shared_memory=shared_memory,
        requests={"cpu": "250m", "memory": memory},
    )


# A Ray cluster of one node inside each pod. Ray's object store lives in shared memory, of which a
# container has only 64 MiB by default.
_ray_serve = partial(_adapter, memory="1Gi", shared_memory="2Gi")
# Our batching stands in front of each batchable method.
_bentoml = partial(_adapter, memory="384Mi")


def _check_ray_application(variant: Variant) -> None:
    if ":" not in (application := variant.runtime.application or ""):
        advice = f"Write it as module:name, such as {application}:app."
        raise unsupported(variant, "runtime.application", advice)


RAY_SERVE = RuntimeDefinition(
    _ray_serve,
    fields={*base.MODEL_FIELDS, *base.BACKEND_FIELDS},
    advice=base.USE_CUSTOM,
    takes_class_parameters=True,
    with_application=RuntimeDefinition(
        _ray_serve,
        fields={*_APPLICATION_FIELDS, "batching.timeout"},
        advice=dict.fromkeys(
            base.BATCHING_FIELDS,
            "Your own application batches and queues in its code, with @serve.batch and "
            "max_queued_requests. Remove the field.",
        )
        | _APPLICATION_ADVICE,
        check_application=_check_ray_application,
    ),
)

BENTOML = RuntimeDefinition(
    _bentoml,
    fields={*base.MODEL_FIELDS, *base.BACKEND_FIELDS},
    advice=base.USE_CUSTOM,
    takes_class_parameters=True,
    # Only the pod can tell whether the artifact is a built Bento, which has no backend.
    may_drop_class_parameters=True,
    with_application=RuntimeDefinition(
        _bentoml,
        fields={*_APPLICATION_FIELDS, *base.BATCHING_FIELDS}.difference(_PADDING_FIELDS),
        advice=dict.fromkeys(
            _PADDING_FIELDS,
            "Only your own service knows how to pad what its methods take. Pad there, "
            "and set batching.preferredBatchSizes instead.",
        )
        | _APPLICATION_ADVICE,
    ),
)
