"""Exports each request and its steps through OpenTelemetry. Imported only if that is asked for.

Spans are made when the request is over, from the times that it kept for the metrics.
"""

import logging
import os
import time
from importlib.metadata import entry_points

from opentelemetry import propagate, trace
from opentelemetry.context import Context
from opentelemetry.propagators.textmap import Getter
from opentelemetry.sdk.resources import SERVICE_NAME, OTELResourceDetector, Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor

from npuserve_runtime.batching.request import QUEUE, Span, Step
from npuserve_runtime.contract.metrics import SERVER_ERROR
from npuserve_runtime.metrics import OUTCOMES
from npuserve_runtime.server.core.asgi import Headers
from npuserve_runtime.server.core.request_log import Report

_log = logging.getLogger(__name__)

# A request of very many rows has a step for each of its batches.
_MOST_STEPS = 128
_OTLP_EXPORTERS = {"http/protobuf": "otlp_proto_http", "grpc": "otlp_proto_grpc"}
# Each warns of every malformed header, with which any caller could flood the log.
_HEADER_PARSERS = ("trace.span", "trace.propagation", "baggage", "propagators")


class _HeaderGetter(Getter[Headers]):
    def get(self, carrier: Headers, key: str) -> list[str] | None:
        value = carrier.get(key.lower().encode())
        return None if value is None else [value.decode("latin-1")]

    def keys(self, carrier: Headers) -> list[str]:
        """Only the baggage of some propagators needs them."""
        return []


class Tracer:
    def __init__(self, exporters: list[str], service_name: str) -> None:
        named = Resource.create({SERVICE_NAME: service_name})
        # Not the global provider, which is left for a handler to set.
        self._provider = TracerProvider(
            resource=named.merge(OTELResourceDetector().detect()), shutdown_on_exit=False
        )
        for name in map(_entry_point_name, exporters):
            found = entry_points(group="opentelemetry_traces_exporter", name=name)
            if not found:
                raise LookupError(f"the exporter {name!r} is not installed")
            self._provider.add_span_processor(BatchSpanProcessor(found[name].load()()))
        self._tracer = self._provider.get_tracer("npuserve")
        for parser in _HEADER_PARSERS:
            logging.getLogger(f"opentelemetry.{parser}").setLevel(logging.ERROR)
        _log.info("exporting traces with %s", ", ".join(exporters))

    def export(self, report: Report) -> str | None:
        """Returns the trace's id, if it is sampled."""
        offset = time.time_ns() - time.monotonic_ns()

        def ns(moment: float) -> int:
            return int(min(moment, report.finished) * 1e9) + offset

        name, attributes = _describe(report)
        request = self._tracer.start_span(
            name,
            propagate.extract(report.headers, Context(), _HeaderGetter()),
            trace.SpanKind.SERVER,
            attributes,
            start_time=ns(report.began),
        )
        if not request.is_recording():
            return None
        parent = trace.set_span_in_context(request)
        for span in report.spans[:_MOST_STEPS]:
            parts = (QUEUE, span.queued, span.started), (span.step, span.started, span.finished)
            for name, start, end in parts:
                if start < report.finished:
                    self._tracer.start_span(
                        str(name), parent, attributes=_step_attributes(span), start_time=ns(start)
                    ).end(ns(end))
        if OUTCOMES[report.status] == SERVER_ERROR:
            request.set_status(trace.StatusCode.ERROR, str(report.error or report.status))
        request.end(ns(report.finished))
        return trace.format_trace_id(request.get_span_context().trace_id)

    def close(self) -> None:
        """Blocks while the last spans are sent."""
        self._provider.shutdown()


def _entry_point_name(exporter: str) -> str:
    if exporter != "otlp":
        return exporter
    protocol = (
        os.environ.get("OTEL_EXPORTER_OTLP_TRACES_PROTOCOL")
        or os.environ.get("OTEL_EXPORTER_OTLP_PROTOCOL")
        or "http/protobuf"
    )
    if protocol not in _OTLP_EXPORTERS:
        raise LookupError(f"the OTLP protocol {protocol!r} is neither http/protobuf nor grpc")
    return _OTLP_EXPORTERS[protocol]


def _describe(report: Report) -> tuple[str, dict[str, str | int]]:
    """Named without the path, of which a caller could make up any number."""
    attributes: dict[str, str | int] = {"npuserve.request_id": report.id}
    path = report.path[:500]
    if report.method == "GRPC":
        code = report.error.grpc_status if report.error else 0
        attributes |= {"rpc.system": "grpc", "rpc.method": path, "rpc.grpc.status_code": code}
    else:
        attributes |= {"http.request.method": report.method, "url.path": path}
        attributes["http.response.status_code"] = report.status
    if not report.model:
        return "request", attributes
    model = {"npuserve.model": report.model.name, "npuserve.model_version": report.model.version}
    return f"infer {report.model.name}", attributes | model


def _step_attributes(span: Span) -> dict[str, str | int]:
    attributes: dict[str, str | int] = {"npuserve.stage": span.stage} if span.stage else {}
    if span.step is Step.DEVICE:
        attributes |= {"npuserve.batch_rows": span.batch_rows, "npuserve.padding": span.padding}
    return attributes
