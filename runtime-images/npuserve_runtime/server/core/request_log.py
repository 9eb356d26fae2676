"""One line for a request that failed or was slow, or with the access log for every request."""

import json
import logging
import math
from collections.abc import Sequence
from dataclasses import dataclass

from npuserve_runtime.batching.request import Span, seconds_by_step
from npuserve_runtime.contract.metrics import SERVER_ERROR
from npuserve_runtime.engines.base import ModelInfo
from npuserve_runtime.logs import RateLimit, working_on
from npuserve_runtime.metrics import OUTCOMES
from npuserve_runtime.protocol.errors import ProtocolError
from npuserve_runtime.server.core.asgi import Headers
from npuserve_runtime.server.core.settings import Settings

_log = logging.getLogger(__name__)

_LONGEST_TEXT = 500


@dataclass(slots=True)
class Report:
    """A request that is over. Times are seconds on `time.monotonic`."""

    id: str
    # The `id` in the body of an inference request, if it has one.
    body_id: str
    # An HTTP method, or `GRPC`.
    method: str
    path: str
    headers: Headers
    model: ModelInfo | None
    status: int
    error: ProtocolError | None
    began: float
    uploaded: float
    finished: float
    spans: Sequence[Span]


class RequestLog:
    def __init__(self, settings: Settings) -> None:
        self._logs_all = settings.access_log
        self._slow_seconds = settings.slow_request or math.inf
        # A request that succeeds sooner than this need not be reported.
        self.threshold = 0 if self._logs_all else self._slow_seconds
        self._limits = {kind: RateLimit() for kind in ("failed", "refused", "slow")}

    def write(self, report: Report, trace_id: str | None) -> None:
        if report.status >= 400:
            kind = "failed" if OUTCOMES[report.status] == SERVER_ERROR else "refused"
        else:
            kind = "slow" if report.finished - report.began >= self._slow_seconds else "answered"
        if kind == "answered" and not self._logs_all:
            return  # It was reported only for its trace.
        note = "" if self._logs_all else self._limits[kind].admit()
        if note is not None:
            level = logging.INFO if kind == "answered" else logging.WARNING
            with working_on(report.id):
                _log.log(level, "%s %s%s", kind, _fields(report, trace_id), note)


def _fields(report: Report, trace_id: str | None) -> str:
    steps = {"upload": min(report.uploaded, report.finished) - report.began}
    steps |= seconds_by_step(report.spans, report.finished)
    total = report.finished - report.began
    # Decoding, encoding, and waiting for the event loop.
    steps["other"] = max(0, total - sum(steps.values()))
    fields = {
        "status": report.status,
        "request": _text(f"{report.method} {report.path}"),
        "model": report.model and _text(report.model.name),
        "total": f"{total * 1e3:.1f}ms",
        **{step: f"{seconds * 1e3:.1f}ms" for step, seconds in steps.items()},
        "body_id": report.body_id and _text(report.body_id),
        "trace": trace_id,
        "error": report.error and _text(str(report.error)),
    }
    return " ".join(f"{name}={value}" for name, value in fields.items() if value)


def _text(text: str) -> str:
    return json.dumps(text if len(text) <= _LONGEST_TEXT else f"{text[:_LONGEST_TEXT]}...")
