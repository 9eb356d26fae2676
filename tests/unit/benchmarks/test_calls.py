import gzip
import json
import threading
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, HTTPServer

import numpy as np
import pytest
import requests

from benchmarks.server.calls import check_answer, plain_http
from benchmarks.server.workloads import WORKLOADS
from hack.common import HackError

CALL = plain_http("/", "/")


class Multiplier(BaseHTTPRequestHandler):
    def do_POST(self):
        self.server.headers = dict(self.headers)
        rows = json.loads(self.rfile.read(int(self.headers["Content-Length"])))["x"]
        body = gzip.compress(json.dumps((np.array(rows) * self.server.factor).tolist()).encode())
        self.send_response(200)
        self.send_header("Content-Encoding", "gzip")
        self.end_headers()
        self.wfile.write(body)


@pytest.fixture
def server(monkeypatch):
    with HTTPServer(("127.0.0.1", 0), Multiplier) as server:
        server.factor = 2
        monkeypatch.setenv("no_proxy", "*")
        monkeypatch.setattr(
            "benchmarks.server.calls.HTTP_ADDRESS", f"127.0.0.1:{server.server_port}"
        )
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


def test_the_load_has_the_headers_that_requests_sends(server):
    workload = WORKLOADS["json"]
    requests.post(f"http://127.0.0.1:{server.server_port}", json={"x": [[1]]}, timeout=30)
    del server.headers["Host"], server.headers["Content-Length"]
    assert CALL(workload, workload.sample(0)).headers == server.headers


def test_a_bare_load_has_only_its_content_type():
    workload = WORKLOADS["json-bare"]
    assert CALL(workload, workload.sample(0)).headers == {"Content-Type": "application/json"}


def test_an_answer_without_a_required_request_id_fails(server):
    workload = WORKLOADS["json"]
    with pytest.raises(HackError, match="no X-Request-Id"):
        replace(CALL(workload, workload.sample(0)), needs_request_id=True).send()


def test_a_compressed_answer_is_checked(server):
    check_answer(CALL, WORKLOADS["json"], 0)
    server.factor = 3
    with pytest.raises(HackError, match="a wrong answer"):
        check_answer(CALL, WORKLOADS["json"], 0)
