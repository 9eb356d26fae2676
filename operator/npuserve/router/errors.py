"""The errors that HAProxy itself answers with, in the form of each protocol."""

import json
from pathlib import Path

from npuserve_runtime.contract import openai

QUEUE_SECONDS = 60
RETRY_AFTER_SECONDS = 5
_CHUNK_BYTES = 32 << 10

_REFUSALS = {
    "full": "the model's queue is full",
    "overloaded": "the router holds too many requests",
    "unavailable": f"no replica could be reached, or none had room within {QUEUE_SECONDS} s",
}
# The gRPC status and the message for each error that HAProxy makes. Only a head that is not
# HTTP, or that does not come in time, gets a page of HAProxy's own, which cannot be replaced.
_ERRORS = {
    400: (13, "the request is malformed"),
    404: (12, "no model is served at this path; use /v2/models/NAME or /v1/models/NAME"),
    408: (4, "the request did not come in time"),
    500: (13, "the router failed"),
    502: (14, "the replica broke off, and the request may have run"),
    504: (4, "the replica did not answer in time"),
}

# HAProxy's own refusal closes the connection, and a caller that is still sending never reads it.
REFUSE_AFTER_BODY = f"""
core.register_service("full", "http", function(applet)
  while #applet:receive({_CHUNK_BYTES}) > 0 do end
  local body = applet:get_var("txn.body")
  applet:set_status(503)
  applet:add_header("content-type", "application/json")
  applet:add_header("content-length", #body)
  applet:add_header("retry-after", "{RETRY_AFTER_SECONDS}")
  applet:add_header("x-request-id", applet:get_var("txn.request_id") or "")
  applet:start_response()
  applet:send(body)
end)
"""

_REFUSAL = "%[var(txn.cause,unavailable),map_str(refusals.map)]"
# txn.form is "openai" for a request of that API.
_BODY = "concat(.,txn.form),map_str(bodies.map)"
REFUSAL_BODY = f"var(txn.cause,unavailable),{_BODY}"
_REQUEST_ID = "hdr x-request-id %[var(txn.request_id)]"


def write_error_files(folder: Path) -> None:
    (folder / "refusals.map").write_text("".join(f"{k} {v}\n" for k, v in _REFUSALS.items()))
    errors = [(str(status), status, message) for status, (_, message) in _ERRORS.items()]
    errors += [(cause, 503, message) for cause, message in _REFUSALS.items()]
    (folder / "bodies.map").write_text(
        "".join(
            f"{key}. {json.dumps({'error': message})}\n"
            f"{key}.openai {json.dumps(openai.error_body(status, message))}\n"
            for key, status, message in errors
        )
    )


def http_errors() -> str:
    answers = {status: f"%[str({status}),{_BODY}]" for status in _ERRORS}
    answers[503] = f"%[{REFUSAL_BODY}] hdr retry-after {RETRY_AFTER_SECONDS} {_REQUEST_ID}"
    return "".join(
        f"  http-error status {status} content-type application/json lf-string {answer}\n"
        for status, answer in answers.items()
    )


def grpc_errors() -> str:
    pushback = f"hdr grpc-retry-pushback-ms {1000 * RETRY_AFTER_SECONDS}"
    later = {503: f"hdr retry-after {RETRY_AFTER_SECONDS} {pushback}"}
    errors = "".join(
        f"  http-error status {status} hdr grpc-status {code}"
        f' hdr grpc-message "{message}" {_REQUEST_ID} {later.get(status, "")}\n'
        for status, (code, message) in (_ERRORS | {503: (14, _REFUSAL)}).items()
    )
    is_ours = "{ status ge 400 } { res.hdr(grpc-status) -m found }"
    return f"""{errors}
  http-after-response set-header content-type application/grpc if {is_ours}
  http-after-response set-status 200 if {is_ours}
"""
