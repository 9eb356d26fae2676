"""Any server. It gets the artifact and the cards, and the batching policy as variables."""

import json

from npuserve.api.batching import Batching
from npuserve.api.runtime import Ports
from npuserve.render.child import literal_env
from npuserve.render.runtimes import base, engines
from npuserve.render.runtimes.base import (
    OUR_METRICS,
    RuntimeDefinition,
    Server,
    Sidecar,
    unsupported,
)
from npuserve.render.runtimes.compiled_limits import checked_limits
from npuserve.render.variants import Variant
from npuserve_runtime.contract import layout
from npuserve_runtime.contract.durations import parse_duration


def _server(variant: Variant) -> Server:
    runtime = variant.runtime
    ports = runtime.ports or Ports()
    variables = {
        "NPUSERVE_MODEL_DIR": layout.MODEL_DIR,
        "NPUSERVE_MODEL_NAME": variant.model.served_name,
        **_batching_variables(variant.batching),
    }
    return Server(
        command=runtime.command,
        env=literal_env(variables),
        http_port=ports.http or layout.HTTP_PORT,
        grpc_port=ports.grpc,
        metrics_port=ports.metrics,
        readiness_path=runtime.readiness_path,
        liveness_path=None,
        metrics=OUR_METRICS if ports.metrics else None,
    )


def _engine(variant: Variant) -> Server:
    runtime, limits = variant.runtime, checked_limits(variant)
    ports, api_path = runtime.ports or Ports(), (runtime.api_path or "/v1").rstrip("/")
    for name in sorted(ports.to_json().keys() - {"http"}):
        advice = "The sidecar has the pod's ports, and exports the metrics. Remove it."
        raise unsupported(variant, f"runtime.ports.{name}", advice)
    engine = Sidecar(
        ports.http or layout.HTTP_PORT,
        limits.max_sequences or engines.DEFAULT_SEQUENCES,
        runtime.readiness_path or f"{api_path}/models",
        api_path,
    )
    variables = {
        "NPUSERVE_MODEL_DIR": layout.MODEL_DIR,
        "NPUSERVE_MODEL_NAME": variant.model.served_name,
        "NPUSERVE_HOST": engines.HOST,
        "NPUSERVE_PORT": str(engine.port),
        "NPUSERVE_MAX_MODEL_LEN": _json(limits.max_model_len),
        "NPUSERVE_MAX_SEQUENCES": _json(limits.max_sequences),
    }
    return engines.engine_server(variant, runtime.command, engine, env=variables)


def _batching_variables(batching: Batching) -> dict[str, str | None]:
    max_batch_size = batching.max_batch_size or max(batching.buckets or [], default=None)
    return {
        "NPUSERVE_BATCHING": _json(batching.enabled),
        "NPUSERVE_MAX_BATCH_SIZE": _json(max_batch_size),
        "NPUSERVE_MAX_DELAY_SECONDS": _seconds(batching.max_delay),
        "NPUSERVE_BUCKETS": _sizes(batching.buckets),
        "NPUSERVE_LENGTHS": json.dumps(batching.lengths.to_json()) if batching.lengths else None,
        "NPUSERVE_PREFERRED_BATCH_SIZES": _sizes(batching.preferred_batch_sizes),
        "NPUSERVE_MAX_QUEUE_SIZE": _json(batching.max_queue_size),
        "NPUSERVE_TIMEOUT_SECONDS": _seconds(batching.timeout),
    }


def _json(value: int | None) -> str | None:
    return None if value is None else json.dumps(value)


def _seconds(duration: str | None) -> str | None:
    if duration is None:
        return None
    return f"{parse_duration(duration):.9f}".rstrip("0").rstrip(".")


def _sizes(sizes: list[int] | None) -> str | None:
    return None if sizes is None else ",".join(map(str, sorted(set(sizes))))


_OWN_FIELDS = ("runtime.ports", "runtime.readinessPath", "runtime.compileCache")

CUSTOM = RuntimeDefinition(
    _server,
    fields={*base.MODEL_FIELDS, *_OWN_FIELDS},
    advice=dict.fromkeys(
        (
            "runtime.backend",
            "runtime.handler",
            "runtime.application",
            "runtime.python",
            "runtime.maxRequestBytes",
        ),
        "Your own server runs the model: tell it through runtime.command or pod.env.",
    ),
    has_default_image=False,
    with_api=RuntimeDefinition(
        _engine,
        fields={*engines.FIELDS, *_OWN_FIELDS, "runtime.api", "runtime.apiPath"},
        advice=engines.ADVICE,
        supports_api_key=True,
        has_default_image=False,
    ),
)
