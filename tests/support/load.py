"""Steady traffic to a `tiny_models.affine` model, from clients that never retry."""

import contextlib
import http.client
import json
import threading
import time
from collections import Counter
from dataclasses import dataclass, field

import numpy as np
import tritonclient.grpc as triton

from tests.support.cluster import wait_for

_PAUSE_SECONDS = 0.02
_LONGEST_RUN_SECONDS = 900


def request_body(value=1.0):
    return {"inputs": [{"name": "x", "datatype": "FP32", "shape": [1, 4], "data": [value] * 4}]}


@dataclass
class Tally:
    # By the model's answer to 1, which is its scale plus one: it tells the revisions apart.
    answers: Counter = field(default_factory=Counter)
    failures: list = field(default_factory=list)

    @property
    def scales(self):
        return {answer - 1 for _, answer in list(self.answers)}

    @property
    def protocols(self):
        return {protocol for protocol, _ in list(self.answers)}


def http_sender(address, model, *, keep_alive, timeout=30):
    connection = http.client.HTTPConnection(address, timeout=timeout)
    body = json.dumps(request_body())

    def send():
        if connection.sock is None:
            # Tells a fault of the network from one of the server.
            try:
                connection.connect()
            except OSError as error:
                raise ConnectionError(f"could not connect: {error!r}") from error
        try:
            connection.request("POST", f"/v2/models/{model}/infer", body)
            response = connection.getresponse()
            text = response.read()
        except Exception:
            connection.close()
            raise
        if not keep_alive:
            connection.close()
        if response.status != 200:
            raise RuntimeError(f"HTTP {response.status}: {text[:200]}")
        return json.loads(text)["outputs"][0]["data"][0]

    return send


def grpc_sender(address, model, *, timeout=30):
    client = triton.InferenceServerClient(address)
    tensor = triton.InferInput("x", [1, 4], "FP32").set_data_from_numpy(np.ones((1, 4), np.float32))
    return lambda: float(client.infer(model, [tensor], client_timeout=timeout).as_numpy("y")[0, 0])


def steady_load(namespace, model, *, grpc=True, pause=_PAUSE_SECONDS):
    grpc_address = namespace.address(model, 8001) if grpc else None
    address = namespace.address(model)
    return load_on(address, grpc_address, model, pause=pause, wait_for=namespace.wait_for)


@contextlib.contextmanager
def load_on(address, grpc_address, model, *, pause=_PAUSE_SECONDS, wait_for=wait_for):
    """Two busy keep-alive connections, one connection per request, and a gRPC channel."""
    grpc = grpc_address is not None
    senders = [
        ("http", http_sender(address, model, keep_alive=keep)) for keep in (True, True, False)
    ]
    if grpc:
        senders.append(("grpc", grpc_sender(grpc_address, model)))
    tally, stop, lock = Tally(), threading.Event(), threading.Lock()
    end = time.monotonic() + _LONGEST_RUN_SECONDS

    def run(protocol, send):
        while not stop.wait(pause) and time.monotonic() < end:
            try:
                answer = send()
            except Exception as error:
                tally.failures.append(f"{time.strftime('%T')} {protocol}: {error!r} {error}")
            else:
                with lock:
                    tally.answers[protocol, answer] += 1

    threads = [threading.Thread(target=run, args=sender, daemon=True) for sender in senders]
    for thread in threads:
        thread.start()
    try:
        wait_for("the first answers", lambda: len(tally.protocols) == 1 + grpc)
        yield tally
    finally:
        stop.set()
        for thread in threads:
            thread.join()
        print(f"{sum(tally.answers.values())} answers, {len(tally.failures)} failures")
