"""Runs the router in a subprocess and plays the operator's part. Each pod has its own address."""

import asyncio
import contextlib
import itertools
import json
import os
import signal
import socket
import subprocess
import sys
import threading
import uuid
from datetime import UTC, datetime
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import requests
from aiohttp import web
from prometheus_client.parser import text_string_to_metric_families

from hack.tools import tool
from npuserve.feed import Feed
from npuserve.router.messages import (
    ADMIN_PORT,
    MODEL_PORTS,
    REPORT_PATH,
    SHARED_PORT,
    TABLE_PATH,
    Group,
    Route,
    Table,
)
from tests.support.gated_model import GatedModel
from tests.support.server import serving, wait_for
from tests.support.simulated_engine import SimulatedEngine, parse_options, read_body

_numbers = itertools.count()


def new_address():
    """A loopback address that no other test process uses."""
    block, last = divmod(next(_numbers), 250)
    number = os.getpid() * 4 + block
    return f"127.{1 + (number >> 8) % 250}.{number % 256}.{last + 1}"


def group(*pods, **fields):
    """The Group, and its pods' addresses. DNS gives the first, since an address is its own name."""
    addresses = [pod.address for pod in pods]
    defaults = {
        "host": addresses[0],
        "http_port": 8000,
        "grpc_port": 8001 if isinstance(pods[0], Replica) else None,
        "probe_port": 8000,
        "readiness_path": "/v2/health/ready",
        "max_concurrency": 1,
    }
    return Group(**defaults | fields), addresses


class Replica:
    """`npuserve serve` with the gated model, on a pod's usual ports."""

    def __init__(self, address, model, server):
        self.address, self.model, self.server = address, model, server


@contextlib.contextmanager
def running_replica(folder):
    address, model = new_address(), GatedModel(folder)
    ports = ("--http-port=8000", "--grpc-port=8001", "--metrics-port=8002")
    with serving(folder, model.spec(), arguments=(f"--host={address}", *ports)) as server:
        wait_for(lambda: requests.get(f"{server.url}/v2/health/ready", timeout=60).ok)
        yield Replica(address, model, server)


@contextlib.contextmanager
def running_engine(name, *options):
    """The simulated engine on a pod's HTTP port, with no sidecar."""
    address = new_address()
    options = parse_options([f"--host={address}", "--port=8000", f"--name={name}", *options])
    with SimulatedEngine(options) as engine:
        engine.address = address
        threading.Thread(target=engine.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield engine
        finally:
            engine.shutdown()


class CustomPod(ThreadingHTTPServer):
    """Answers a POST with its address, once its gate is open."""

    daemon_threads = True
    request_queue_size = 128

    def __init__(self, address=None):
        self.address = address or new_address()
        self.address_family = socket.AF_INET6 if ":" in self.address else socket.AF_INET
        super().__init__((self.address, 0 if ":" in self.address else 8000), _CustomHandler)
        self.gate, self.received, self.headers = threading.Event(), [], []
        # A status of None breaks the connection off.
        self.status, self.ready_path = 200, "/v2/health/ready"
        self.retry_after = None
        self.gate.set()
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def __exit__(self, *error):
        self.gate.set()
        self.shutdown()
        self.server_close()

    def handle_error(self, request, client_address):
        """Callers hang up on purpose."""


class _CustomHandler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        if self.path == "/events":
            self._stream_events()
        elif self.headers["Upgrade"]:
            self._echo_lines()
        else:
            self._answer(200 if self.path == self.server.ready_path else 404)

    def do_POST(self):
        self.server.headers.append(self.headers)
        self.server.received.append(read_body(self))
        self.server.gate.wait()
        if self.server.status:
            self._answer(self.server.status)
        else:
            self.close_connection = True

    def _answer(self, status):
        self.send_response(status)
        self.send_header("Content-Length", len(self.server.address))
        if status == 503 and self.server.retry_after:
            self.send_header("Retry-After", self.server.retry_after)
        self.end_headers()
        self.wfile.write(self.server.address.encode())

    def _stream_events(self):
        self.wfile.write(b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n6\r\nfirst\n\r\n")
        self.server.gate.wait()
        self.wfile.write(b"5\r\nlast\n\r\n0\r\n\r\n")

    def _echo_lines(self):
        self.wfile.write(b"HTTP/1.1 101 OK\r\nConnection: upgrade\r\nUpgrade: websocket\r\n")
        # The answer to the sample key of RFC 6455.
        self.wfile.write(b"Sec-WebSocket-Accept: s3pPLMBiTxaQ9kYGzzhZRbK+xOo=\r\n\r\n")
        for line in self.rfile:
            self.wfile.write(line)
        self.close_connection = True

    def log_message(self, *arguments):
        pass


class Model:
    """A route, as its callers and the operator see it."""

    def __init__(self, router, port):
        self._router, self.port, self.name = router, port, f"model-{port}"
        self.url = f"http://{router.address}:{port}"
        self.grpc = f"{router.address}:{port + 1}"

    def set(self, *groups, **fields):
        """Takes results of `group`, and returns once the router serves them."""
        defaults = {"name": self.name, "uid": self.name, "port": self.port, "max_queue_size": 64}
        route = Route(**defaults | fields, groups=[each for each, _ in groups])
        self._router.routes[self.port] = route
        self._router.pods |= {each.host: addresses for each, addresses in groups}
        self._router.publish()
        return self

    def post(self, body="", session=requests, path="/"):
        return session.post(self.url + path, data=body, timeout=60)

    def report(self):
        return self._router.report().get(str(self.port), {})

    def wait_until(self, **report):
        wait_for(lambda: report.items() <= self.report().items())

    def metric(self, name, **labels):
        text = requests.get(f"{self._router.admin_url}/metrics", timeout=60).text
        labels |= {"namespace": "tenant", "inference_model": self.name}
        samples = (s for family in text_string_to_metric_families(text) for s in family.samples)
        return sum(s.value for s in samples if (s.name, s.labels) == (name, labels))


class RunningRouter:
    def __init__(self, folder, loop):
        self.address, self.operator_address = new_address(), new_address()
        self.admin_url = f"http://{self.address}:{ADMIN_PORT}"
        self.shared_url = f"http://{self.address}:{SHARED_PORT}"
        self.table_file, self.log_file = folder / "table.json", folder / "log"
        self.routes, self.pods, self.process = {}, {}, None
        self._loop, self._ports, self._operator = loop, iter(MODEL_PORTS[:-1]), None
        self._table = Table(changed_at=datetime.now(UTC))
        self._feed = Feed(lambda: self._table)

    def new_model(self):
        return Model(self, next(self._ports))

    def publish(self):
        """By the feed, or by the file while the operator is stopped. Waits until it is applied."""
        marker = Route(name="marker", uid=str(uuid.uuid4()), port=MODEL_PORTS[-1], max_queue_size=0)
        routes = [*self.routes.values(), marker]
        self._table = Table(changed_at=datetime.now(UTC), routes=routes, pods=self.pods)
        if self._operator:
            self._loop.call_soon_threadsafe(self._feed.announce_change)
        else:
            self.write_file(self._table.model_dump_json(exclude={"pods"}))
        wait_for(lambda: self.report().get(str(marker.port), {}).get("uid") == marker.uid)

    def write_file(self, text):
        """Through a symlink, as the kubelet does."""
        content, link = (self.table_file.with_name(str(uuid.uuid4())) for _ in range(2))
        content.write_text(text)
        link.symlink_to(content)
        link.replace(self.table_file)

    def start_operator(self):
        async def start():
            app = web.Application()
            app.router.add_get(f"{TABLE_PATH}/tenant", self._feed.serve)
            runner = web.AppRunner(app, shutdown_timeout=0.01)
            await runner.setup()
            await web.TCPSite(runner, self.operator_address, ADMIN_PORT).start()
            return runner

        self._operator = asyncio.run_coroutine_threadsafe(start(), self._loop).result()

    def stop_operator(self):
        async def stop():
            await self._operator.cleanup()
            others = asyncio.all_tasks() - {asyncio.current_task()}
            for task in others:
                task.cancel()
            await asyncio.gather(*others, return_exceptions=True)

        if self._operator:
            asyncio.run_coroutine_threadsafe(stop(), self._loop).result()
        self._operator = None

    def report(self):
        with requests.get(self.admin_url + REPORT_PATH, stream=True, timeout=60) as response:
            return json.loads(next(response.iter_lines(chunk_size=None)))["routes"]

    def log(self):
        return self.log_file.read_text()

    def status_of(self, path):
        assert self.process.poll() is None, self.log()
        with contextlib.suppress(requests.ConnectionError):
            return requests.get(self.admin_url + path, timeout=60).status_code

    def haproxy_pid(self):
        pid = self.process.pid
        return int(Path(f"/proc/{pid}/task/{pid}/children").read_text())


@contextlib.contextmanager
def running_router(folder, with_operator=True, arguments=()):
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, daemon=True).start()
    router = RunningRouter(folder, loop)
    command = [
        *(sys.executable, "-m", "npuserve.router", f"--host={router.address}"),
        f"--table-file={router.table_file}",
        f"--table-url=http://{router.operator_address}:{ADMIN_PORT}{TABLE_PATH}/tenant",
        *arguments,
    ]
    env = os.environ | {"PATH": f"{Path(tool('haproxy')).parent}:{os.environ['PATH']}"}
    if with_operator:
        router.start_operator()
    with router.log_file.open("w") as log:
        router.process = subprocess.Popen(command, stderr=log, env=env, process_group=0)
    try:
        wait_for(lambda: router.status_of("/readyz" if with_operator else "/healthz") == 200)
        yield router
    finally:
        router.process.terminate()
        with contextlib.suppress(subprocess.TimeoutExpired):
            router.process.wait(timeout=1)
        with contextlib.suppress(ProcessLookupError):
            os.killpg(router.process.pid, signal.SIGKILL)
        router.process.wait()
        router.stop_operator()
        loop.call_soon_threadsafe(loop.stop)
