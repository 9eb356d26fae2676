"""Runs the activator in a subprocess, and plays the operator's part toward it."""

import asyncio
import contextlib
import json
import select
import socket
import socketserver
import subprocess
import sys
import threading

import requests
from aiohttp import web

from hack.common import free_port
from npuserve.activator.messages import REPORT_PATH, ROUTES_PATH, Route, Routes
from npuserve.feed import Feed
from tests.support.server import wait_for

HOST = "127.0.0.1"


class Switch(socketserver.ThreadingTCPServer):
    """Like a Service: each new connection goes to the present target, and stays there."""

    daemon_threads = True

    def __init__(self, target):
        super().__init__((HOST, 0), None)
        self.target, self.address = target, f"{HOST}:{self.server_address[1]}"
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def __exit__(self, *error):
        self.shutdown()
        self.server_close()

    def finish_request(self, request, client_address):
        with contextlib.suppress(OSError), socket.create_connection(self.target.split(":")) as out:
            peers = {request: out, out: request}
            while data := (source := select.select(peers, [], [])[0][0]).recv(65536):
                peers[source].sendall(data)


class RunningActivator:
    def __init__(self, loop):
        self._loop, self._routes = loop, {}
        self.feed = Feed(lambda: Routes(routes=list(self._routes.values())))
        self.port = free_port()
        self.url = f"http://{HOST}:{self.port}"
        self.process = None

    def add(self, name="m", wake_timeout=120, **fields):
        """Opens a route with no backend, and returns its port."""
        port = free_port()
        self._publish(
            Route(namespace="n", name=name, port=port, wake_timeout=wake_timeout, **fields)
        )
        wait_for(lambda: self.demand(port))
        return port

    def wake(self, port, http, *grpc):
        backends = {"http_backends": [http], "grpc_backends": list(grpc)}
        self._publish(self._routes[port].model_copy(update=backends))

    def remove(self, port):
        del self._routes[port]
        self._loop.call_soon_threadsafe(self.feed.announce_change)
        wait_for(lambda: not self.demand(port))

    def report(self):
        with requests.get(self.url + REPORT_PATH, stream=True, timeout=60) as response:
            return json.loads(next(response.iter_lines(chunk_size=None)))

    def demand(self, port):
        return self.report()["ports"].get(str(port))

    def wait_until_held(self, port, count):
        wait_for(lambda: self.demand(port)["held"] == count)

    def is_ready(self):
        assert self.process.poll() is None
        with contextlib.suppress(requests.ConnectionError):
            return requests.get(f"{self.url}/readyz", timeout=60).ok

    def _publish(self, route):
        self._routes = self._routes | {route.port: route}
        self._loop.call_soon_threadsafe(self.feed.announce_change)


@contextlib.contextmanager
def running_activator(*options, log=None):
    loop = asyncio.new_event_loop()
    activator, operator_port = RunningActivator(loop), free_port()
    app = web.Application()
    app.router.add_get(ROUTES_PATH, activator.feed.serve)
    runner = web.AppRunner(app, shutdown_timeout=0.1, handler_cancellation=True)
    loop.run_until_complete(runner.setup())
    loop.run_until_complete(web.TCPSite(runner, HOST, operator_port).start())
    thread = threading.Thread(target=loop.run_forever, daemon=True)
    thread.start()
    command = [sys.executable, "-m", "npuserve.activator", f"--host={HOST}", *options]
    command += [f"--port={activator.port}", f"--operator-url=http://{HOST}:{operator_port}"]
    activator.process = subprocess.Popen(command, stderr=log)
    try:
        wait_for(activator.is_ready)
        yield activator
    finally:
        activator.process.kill()
        activator.process.wait()
        asyncio.run_coroutine_threadsafe(runner.cleanup(), loop).result()
        loop.call_soon_threadsafe(loop.stop)
        thread.join()
        loop.close()
