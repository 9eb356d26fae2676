"""HAProxy's configuration. It names no model, so it is written once and never reloaded.

What differs between models is in the maps, and in the servers of a pool of generic backends.
"""

import json
import socket
from dataclasses import dataclass
from itertools import product
from pathlib import Path

from npuserve.router.affinity import CHOOSE_SERVER
from npuserve.router.errors import (
    QUEUE_SECONDS,
    REFUSAL_BODY,
    REFUSE_AFTER_BODY,
    grpc_errors,
    http_errors,
    write_error_files,
)
from npuserve.router.messages import MAX_MODELS, MODEL_PORTS, SHARED_PORT
from npuserve_runtime.contract import health, layout, openai

# A route that has gone keeps its backends until its requests have ended.
BACKEND_SETS = range(MAX_MODELS + 16)
MAX_CONNECTIONS = 8000
# Each holds up to three buffers, and one HTTP/2 connection can carry many.
MAX_REQUESTS = 2048

ADMIN_SOCKET = "admin.sock"
# To the front, and back from it to the frontend INNER. No caller can reach a Unix socket.
FRONT_SOCKET, INNER_SOCKET, INNER = "front.sock", "inner.sock", "inner"
# Of the headers on those two ways.
HEADER_PREFIX = "x-npuserve-router-"
# The server that leads to a route's `service_ip`.
SERVICE = "service"
# A model's first port, or its served name in hexadecimal, gives the number of its route.
PORTS_MAP, NAMES_MAP = "ports.map", "names.map"
# A route's number gives its Settings.
ROUTES_MAP = "routes.map"
# The servers whose next success the process wants to hear of.
SUSPECTS = "suspects.acl"
# Stick tables by the route's number.
CONNECTIONS_TABLE, REQUESTS_TABLE = "connections", "requests"
# Its one row counts callers' open requests.
TOTAL_TABLE = "total"

_BUFFER_BYTES = 32 << 10
_SMALL_BODY_BYTES = 24 << 10
_NAME = "[A-Za-z0-9_][-A-Za-z0-9_.]*"
_NAMED_PATH = f"^/(?:v[12]/models|v2/repository/models|v[0-9]+/private)/({_NAME})(?:[/:].*)?$"
_INFER = "/inference.GRPCInferenceService/ModelInfer"


@dataclass(frozen=True)
class Lane:
    """One kind of backend. A route has one of each."""

    is_canary: bool
    is_grpc: bool
    # Otherwise its requests go straight to the least loaded pod.
    is_queued: bool

    def backend(self, backend_set: int) -> str:
        side = "canary" if self.is_canary else "main"
        protocol = "grpc" if self.is_grpc else "http"
        return f"{backend_set}.{side}.{protocol}.{'queued' if self.is_queued else 'direct'}"

    @property
    def declared_servers(self) -> int:
        """HAProxy 2.6 opens a connection for each call to an HTTP/2 server that was added later."""
        if not self.is_grpc:
            return 0
        return (4 if self.is_canary else 16) if self.is_queued else (0 if self.is_canary else 4)

    @property
    def service_port(self) -> int:
        return layout.GRPC_PORT if self.is_grpc else layout.HTTP_PORT

    @property
    def server_options(self) -> str:
        # One failed connection takes a server out. The check is only there to bring it back.
        check = "check inter 24h fastinter 500ms downinter 500ms rise 1 fall 1"
        observe = "observe layer4 error-limit 1 on-error mark-down"
        # HTTP/1 cannot tell whether a request ran on a connection that the pod was just closing.
        # So idle ones are closed here first.
        reuse = "proto h2 pool-purge-delay 5s" if self.is_grpc else "pool-purge-delay 200ms"
        return f"disabled {check} {observe} {reuse} pool-max-conn -1"


LANES = tuple(Lane(*flags) for flags in product((False, True), repeat=3))


@dataclass(frozen=True)
class Settings:
    """The rules below read these by position."""

    backend_set: int
    max_queue_size: int
    http_canary_percent: int
    grpc_canary_percent: int
    is_leaving: bool
    speaks_openai: bool
    keeps_conversations: bool
    service_ip: str

    def __str__(self) -> str:
        return "|".join(str(value) for value in vars(self).values())


def write_config(folder: Path, host: str | None) -> Path:
    """HAProxy must run in that folder."""
    for name in (PORTS_MAP, NAMES_MAP, ROUTES_MAP, SUSPECTS):
        (folder / name).touch()
    write_error_files(folder)
    (folder / "router.lua").write_text(REFUSE_AFTER_BODY + CHOOSE_SERVER)
    frontends = [_http(host), _shared(host), _inner(), _grpc(host), _metrics(host)]
    sections = [_COMMON, *frontends, *_backends()]
    path = folder / "haproxy.cfg"
    path.write_text("\n".join(sections))
    return path


def _setting(name: str) -> str:
    return f"var(txn.settings),field({list(Settings.__annotations__).index(name) + 1},|)"


def _is_set(name: str) -> str:
    return f"{{ {_setting(name)} -m str True }}"


_COMMON = f"""
global
  lua-load router.lua
  nbthread 1
  maxconn {MAX_CONNECTIONS}
  no strict-limits
  noreuseport
  stats socket unix@{ADMIN_SOCKET} mode 600 level admin
  stats timeout 24h
  tune.bufsize {_BUFFER_BYTES}
  tune.http.maxhdr 256
  tune.h2.max-concurrent-streams 1024

defaults common
  mode http
  option http-no-delay
  # On a backend alone, it misses a caller that hangs up while it waits in the queue.
  option abortonclose

defaults frontends from common
  timeout client 24h
  timeout http-request 30s
  timeout http-keep-alive 75s
  option idle-close-on-response
  option http-ignore-probes
  option clitcpka
  clitcpka-idle 60s
  clitcpka-intvl 10s

defaults backends from common
  balance leastconn
  timeout connect 2s
  timeout queue {QUEUE_SECONDS}s
  timeout server 24h
  timeout tunnel 24h
  option srvtcpka
  srvtcpka-idle 10s
  srvtcpka-intvl 5s
  srvtcpka-cnt 3
  retries 3
  option redispatch 1
  # Not on a 503, for HAProxy cannot tell by its headers whether the request has partly run.
  retry-on conn-failure

defaults http from backends
  http-reuse always

# Callers share no connection that is in use, on which a slow reader would hold up the others.
defaults grpc from backends
  http-reuse safe

backend {CONNECTIONS_TABLE} from backends
  stick-table type integer size 4096 expire 1m store conn_cur
backend {REQUESTS_TABLE} from backends
  stick-table type integer size 4096 expire 24d store conn_cur,conn_cnt
backend {TOTAL_TABLE} from backends
  stick-table type integer size 1 store conn_cur

backend front from backends
  option http-server-close
  http-request set-header {HEADER_PREFIX}route %[var(sess.route)]
  http-request set-header {HEADER_PREFIX}path %[path]
  server front unix@{FRONT_SOCKET}
"""

# A port may pass to another model, so a connection stays with the route that it was opened for.
_BY_PORT = f"""
  tcp-request session set-var(sess.route) var(sess.port),map_str_int({PORTS_MAP})
  tcp-request session reject unless {{ var(sess.route) -m found }}
  tcp-request session track-sc0 var(sess.route) table {CONNECTIONS_TABLE}
  http-request set-var(txn.route) var(sess.route)
  http-request set-var(txn.settings) var(txn.route),map_str({ROUTES_MAP})
  http-request reject unless {{ var(txn.settings) -m found }}
"""

_CLOSE_IF_LEAVING = (
    "  http-after-response set-header connection close"
    f" if {_is_set('is_leaving')} {{ status ge 200 }}\n"
)

_IS_INFERENCE = f"{{ method POST }} {{ path {' '.join(openai.INFERENCE)} }}"
_FOR_FRONT = "{ var(txn.is_for_front) -m found }"

# A request for the front counts for its route, and takes the later rules, when it comes back.
_ADMIT = f"""
  http-request set-var(txn.request_id) req.fhdr(x-request-id)
  http-request track-sc1 var(txn.route) table {REQUESTS_TABLE} unless {_FOR_FRONT}
  http-request track-sc2 int(0) table {TOTAL_TABLE}
  http-request set-var(txn.cause) str(overloaded) if {{ sc2_conn_cur gt {MAX_REQUESTS} }} !is_probe
  http-request deny deny_status 503 if {{ var(txn.cause) -m found }}
"""
_ADMIT_HTTP = f"""
  acl is_probe path_end /live /ready
  {_ADMIT}
  http-request allow if {_FOR_FRONT}
  use_backend front if {_FOR_FRONT}
"""

# The process reads these lines. They are written for HAProxy's own errors, for a server's
# errors, and for its first success after one.
_LOG = f"""
  log stdout format raw local0
  option dontlognull
  log-format "%[var(txn.route)] %ts %s %[var(txn.cause)]"
  acl is_work var(txn.is_work) -m found
  acl is_suspect srv_name -f {SUSPECTS}
  http-response set-var(txn.cause) str(failed) if is_work has_failed !is_busy
  http-response set-var(txn.cause) str(worked) if is_suspect is_work has_worked
  http-response add-acl({SUSPECTS}) %[srv_name] if {{ var(txn.cause) -m str failed }}
  http-response del-acl({SUSPECTS}) %[srv_name] if {{ var(txn.cause) -m str worked }}
  http-response set-log-level silent unless {{ var(txn.cause) -m found }}
"""


def _binds(host: str | None, ports: range, options: str = "") -> str:
    if host is None:
        host, options = ("::", f"v4v6 {options}") if socket.has_dualstack_ipv6() else ("", options)
    # A caller that stops reading would otherwise keep its place on a pod.
    return "".join(f"  bind {host}:{port} tcp-ut 60s {options}\n" for port in ports)


def _model_ports(host: str | None, offset: int, options: str = "") -> str:
    ports = range(MODEL_PORTS.start + offset, MODEL_PORTS.stop, MODEL_PORTS.step)
    first_port = f"  tcp-request session set-var(sess.port) dst_port,sub({offset})"
    return _binds(host, ports, options) + first_port + _BY_PORT


def _choose_backend(protocol: str, draw: str = "rand(100)") -> str:
    return f"""
  http-request set-var(txn.percent) {_setting(f"{protocol}_canary_percent")},add(0)
  http-request set-var(txn.side) str(main)
  http-request set-var(txn.side) str(canary) if {{ {draw},sub(txn.percent) lt 0 }}
  use_backend %[{_setting("backend_set")}].%[var(txn.side)].{protocol}.%[var(txn.lane)]
"""


def _http_rules(draw: str = "rand(100)") -> str:
    return f"""
  option disable-h2-upgrade
  # For an upload that stalls. It does not run while the caller waits for an answer.
  timeout client 60s
  acl has_length req.hdr(content-length) -m found
  acl has_body req.hdr(content-length) -m found
  acl has_body req.hdr(transfer-encoding) -m found
  acl expects_continue req.hdr(expect) -m found
  acl is_reading method GET HEAD OPTIONS
  acl is_control path,url_dec -m sub /v2/repository/
  acl has_failed status 500 502 503 504
  acl has_worked status lt 400
  acl is_busy res.hdr(retry-after) -m found
  http-request set-var(txn.lane) str(direct)
  http-request set-var(txn.is_work) bool(1) if !is_reading !is_control
  http-request set-var(txn.lane) str(queued) if {{ var(txn.is_work) -m found }}
  # So that a slow caller keeps no place on a pod. A body of unknown length may be a stream.
  http-request wait-for-body time 60s if has_length !expects_continue
  acl is_small req.hdr_val(content-length) le {_SMALL_BODY_BYTES}
  http-request set-var(txn.is_sending) bool(1) if has_body !is_small !expects_continue
{_choose_backend("http", draw)}{_LOG}{http_errors()}"""


def _http(host: str | None) -> str:
    return f"""frontend http from frontends
{_model_ports(host, 0)}{_CLOSE_IF_LEAVING}
  http-request set-var(txn.form) str(openai) if {_IS_INFERENCE} {_is_set("speaks_openai")}
  acl is_generating path {" ".join(openai.GENERATING)}
  acl keeps_conversations {_setting("keeps_conversations")} -m str True
  http-request set-var(txn.is_for_front) bool(1) if is_generating METH_POST keeps_conversations
  # The front would not read it, and its buffers there would be outside the budget.
  acl is_too_large req.hdr_val(content-length) gt {openai.MAX_REQUEST_BYTES}
  http-request unset-var(txn.is_for_front) if is_too_large
{_ADMIT_HTTP}{_http_rules()}"""


def _shared(host: str | None) -> str:
    answers = {"/v2/health/live": health.live(True), "/v2/health/ready": health.ready(True)}
    probes = "".join(
        f"  http-request set-log-level silent if {{ path {path} }}\n"
        f"  http-request return content-type application/json string '{json.dumps(body)}'"
        f" if {{ path {path} }}\n"
        for path, body in answers.items()
    )
    name = f"""'path,regsub("{_NAMED_PATH}","\\1"),hex,map_str_int({NAMES_MAP})'"""
    return f"""frontend shared from frontends
{_binds(host, range(SHARED_PORT, SHARED_PORT + 1))}{probes}
  http-request set-var(txn.route) {name} if {{ path_beg / }}
  http-request set-var(txn.settings) var(txn.route),map_str({ROUTES_MAP})
  acl is_openai {_setting("speaks_openai")} -m str True
  acl is_card path_reg ^{openai.MODELS}/{_NAME}$
  http-request set-var(txn.form) str(openai) if {_IS_INFERENCE}
  http-request set-var(txn.form) str(openai) if {{ method GET }} {{ path {openai.MODELS} }}
  http-request set-var(txn.form) str(openai) if {{ method GET }} is_card is_openai
  http-request set-var(txn.is_for_front) bool(1) if {{ var(txn.form) -m found }}
  http-request deny deny_status 404 unless {{ var(txn.settings) -m found }} || {_FOR_FRONT}
{_ADMIT_HTTP}{_http_rules()}"""


def _inner() -> str:
    return f"""frontend {INNER} from frontends
  bind unix@{INNER_SOCKET} mode 600
  http-request set-var(txn.form) str(openai)
  http-request set-var(txn.request_id) req.fhdr(x-request-id)
  http-request set-var(txn.route) req.hdr_val({HEADER_PREFIX}route)
  http-request set-var(txn.ranking) req.fhdr({HEADER_PREFIX}ranking)
  http-request set-var(txn.draw) rand(100)
  http-request set-var(txn.draw) req.hdr_val({HEADER_PREFIX}draw)
  http-request del-header {HEADER_PREFIX} -m beg
  http-request set-var(txn.settings) var(txn.route),map_str({ROUTES_MAP})
  http-request deny deny_status 503 unless {{ var(txn.settings) -m found }}
  http-request track-sc1 var(txn.route) table {REQUESTS_TABLE}
{_http_rules("var(txn.draw)")}"""


def _grpc(host: str | None) -> str:
    return f"""frontend grpc from frontends
{_model_ports(host, 1, "proto h2")}
  acl is_probe path_end /ServerLive /ServerReady /ModelReady /grpc.health.v1.Health/Check
  acl is_infer path {_INFER}
  acl is_standard path_beg /inference. /grpc.
  acl has_failed res.hdr_val(grpc-status) 2 13 14 15
  acl has_worked res.hdr_cnt(grpc-status) 0
  acl is_busy res.hdr(grpc-retry-pushback-ms) -m found
  {_ADMIT}
  http-request set-var(txn.lane) str(direct)
  http-request set-var(txn.is_work) bool(1) if is_infer || !is_standard
  # HAProxy stops reading a whole connection while one call's buffers are full. A large call in
  # the queue would thus starve the calls that it waits for. Other methods may be streams.
  http-request wait-for-body time 30s at-least 5 if is_infer
  acl is_small req.body,bytes(1,4),be2dec(,4),add(0) le {_SMALL_BODY_BYTES}
  http-request set-var(txn.lane) str(queued) if is_infer is_small
  http-request wait-for-body time 30s if is_infer is_small
{_choose_backend("grpc")}{_LOG}{grpc_errors()}"""


def _metrics(host: str | None) -> str:
    return f"""frontend metrics from frontends
{_model_ports(host, 2)}{_CLOSE_IF_LEAVING}{http_errors()}
  option disable-h2-upgrade
  http-request deny deny_status 503 unless {{ {_setting("service_ip")} -m len gt 0 }}
  http-request set-dst {_setting("service_ip")}
  default_backend service_metrics

backend service_metrics from backends
  option http-server-close
  retries 0
  server {SERVICE} 0.0.0.0:{layout.METRICS_PORT}
"""


def _backends() -> list[str]:
    return [_backend(backend_set, lane) for backend_set in BACKEND_SETS for lane in LANES]


def _backend(backend_set: int, lane: Lane) -> str:
    name = lane.backend(backend_set)
    # A Service balances connections, so none is kept. Its `maxconn` lets it take from the queue.
    service = f"backup disabled maxconn {MAX_REQUESTS} pool-max-conn 0"
    lines = [
        f"backend {name} from {'grpc' if lane.is_grpc else 'http'}",
        f"server {SERVICE} 0.0.0.0:{lane.service_port} {service}" + " proto h2" * lane.is_grpc,
    ]
    if count := lane.declared_servers:
        lines.append(f"server-template {name}. {count} 0.0.0.0:1 {lane.server_options}")
    if lane.is_queued:
        lines.append(f"http-request set-var(txn.room) {_setting('max_queue_size')},add(0)")
        lines += [
            f"http-request set-var(txn.room) queue({each.backend(backend_set)}),neg,add(txn.room)"
            for each in LANES
            if each.is_queued
        ]
        is_full = "{ var(txn.room) -m int le 0 } { be_conn_free 0 } { nbsrv gt 0 }"
        lines.append(f"http-request set-var(txn.cause) str(full) if {is_full}")
        if not lane.is_grpc:
            both = "{ var(txn.cause) -m found } { var(txn.is_sending) -m found }"
            lines.append(f"http-request set-var(txn.body) {REFUSAL_BODY} if {both}")
            lines.append(f"http-request use-service lua.full if {both}")
            lines.append("http-request lua.choose_server if { var(txn.ranking) -m found }")
            lines.append("use-server %[var(txn.server)] if { var(txn.server) -m found }")
        lines.append("http-request deny deny_status 503 if { var(txn.cause) -m found }")
    return "\n  ".join(lines) + "\n"
