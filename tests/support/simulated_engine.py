"""A simulated language model's engine, with OpenAI's API and the habits of the real ones.

It needs only the standard library, because it also runs in pods, from an artifact:

    python simulated_engine.py --host 127.0.0.1 --port 8080 --name smol

A token is a word. The answer is `--text`, repeated or cut to `max_tokens` if the request has that.
As under llama.cpp, SIGTERM cuts every stream. As under vLLM, `/invocations` generates too.
"""

import argparse
import contextlib
import itertools
import json
import os
import select
import signal
import socket
import threading
import time
import zlib
from collections import OrderedDict
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

_POLL_SECONDS = 0.01


def parse_options(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--host", default="127.0.0.1")
    add("--port", type=int, required=True)
    add("--name", required=True, help="Any other model gets a 404.")
    add("--text", default="The capital of France is Paris.")
    add("--load-seconds", type=float, default=0, help="Everything gets a 503 until then.")
    add("--slots", type=int, default=64, help="Further requests wait.")
    add("--token-seconds", type=float, default=0)
    add("--first-token-seconds", type=float, default=0)
    add("--prefill-seconds", type=float, default=0, help="For each uncached token of a prompt.")
    add("--cache-tokens", type=int, default=65536)
    add("--block-tokens", type=int, default=16)
    add("--fail-after", type=int, help="Fail each answer after this many tokens.")
    add("--hold-file", type=Path, help="While it exists, answers pause after their first token.")
    return parser.parse_args(arguments)


class PrefixCache:
    """Whole blocks, each known by all the tokens up to its end. The least recently used go."""

    def __init__(self, tokens, block_tokens):
        self._room, self._size = tokens // block_tokens, block_tokens
        self._blocks, self._lock = OrderedDict(), threading.Lock()

    def use(self, tokens):
        """Stores the tokens, and returns how many of them were there."""
        keys, key = [], None
        for end in range(self._size, len(tokens) + 1, self._size):
            keys.append(key := hash((key, *tokens[end - self._size : end])))
        with self._lock:
            hits = len(list(itertools.takewhile(self._blocks.__contains__, keys)))
            # As in vLLM, a sequence's tail goes before its head.
            for key in reversed(keys):
                self._blocks[key] = None
                self._blocks.move_to_end(key)
            while len(self._blocks) > self._room:
                self._blocks.popitem(last=False)
        return hits * self._size


class SimulatedEngine(ThreadingHTTPServer):
    daemon_threads = True
    request_queue_size = 1024

    def __init__(self, options):
        super().__init__((options.host, options.port), _Handler)
        self.options, self.loaded_at = options, time.monotonic() + options.load_seconds
        self.cache = PrefixCache(options.cache_tokens, options.block_tokens)
        self.slots = threading.Semaphore(options.slots)
        counts = "waiting running most_running finished failed abandoned"
        self.stats = dict.fromkeys([*counts.split(), "prompt_tokens", "cached_tokens"], 0)
        self._lock = threading.Lock()

    def server_bind(self):
        """HTTPServer's own asks DNS for the host's name."""
        self.socket.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        self.socket.bind(self.server_address)
        self.server_address = self.socket.getsockname()

    def count(self, **changes):
        with self._lock:
            for name, change in changes.items():
                self.stats[name] += change
            self.stats["most_running"] = max(self.stats["most_running"], self.stats["running"])

    def handle_error(self, request, client_address):
        """Callers hang up on purpose."""


class _GenerationError(Exception):
    pass


def _error(status, message):
    kind = "InternalServerError" if status >= 500 else "BadRequestError"
    return {"error": {"message": message, "type": kind, "param": None, "code": status}}


def _prompt_tokens(request):
    if "messages" not in request:
        return str(request["prompt"]).split()
    tokens = []
    for message in request["messages"]:
        tokens += [f"<{message['role']}>", *str(message.get("content") or "").split()]
    return [*tokens, "<assistant>"]


def read_body(handler):
    if not handler.headers["Transfer-Encoding"]:
        return handler.rfile.read(int(handler.headers["Content-Length"] or 0))
    chunks = []
    while size := int(handler.rfile.readline(), 16):
        chunks.append(handler.rfile.read(size + 2)[:-2])
    handler.rfile.readline()
    return b"".join(chunks)


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        card = {"id": self.server.options.name, "object": "model", "created": 0, "owned_by": "test"}
        pages = {"/health": {}, "/v1/models": {"object": "list", "data": [card]}}
        if self.path == "/stats":
            self._answer(200, self.server.stats)
        elif time.monotonic() < self.server.loaded_at:
            self._refuse(503, "Loading model")
        elif self.path in pages:
            self._answer(200, pages[self.path])
        else:
            self._refuse(404, "Not Found")

    def do_POST(self):
        body = read_body(self)
        if time.monotonic() < self.server.loaded_at:
            return self._refuse(503, "Loading model")
        routes = ("/v1/chat/completions", "/v1/completions", "/invocations")
        path = self.path.partition("?")[0]
        if path.removesuffix("/render") not in routes:
            return self._refuse(404, "Not Found")
        try:
            request = json.loads(body)
            prompt = _prompt_tokens(request)
        except (ValueError, KeyError, TypeError) as error:
            return self._refuse(400, f"The request is malformed: {error!r}")
        if request.get("model") not in (None, self.server.options.name):
            return self._refuse(404, f"The model `{request['model']}` does not exist.")
        if path.endswith("/render"):
            # vllm-router asks for a prompt's tokens here. Without them it ignores prefixes.
            rendered = {"token_ids": [zlib.crc32(token.encode()) >> 14 for token in prompt]}
            return self._answer(200, rendered if "messages" in request else [rendered])
        try:
            self._complete(request, prompt)
        except OSError:
            self.close_connection = True
            self.server.count(abandoned=1)
        return None

    def _complete(self, request, prompt):
        server, is_chat, is_stream = self.server, "messages" in request, request.get("stream")
        limit = request.get("max_completion_tokens") or request.get("max_tokens")
        words = server.options.text.split()
        words = list(itertools.islice(itertools.cycle(words), limit or len(words)))
        kind = "chat.completion" + ".chunk" * bool(is_stream) if is_chat else "text_completion"
        head = {"id": "simulated", "object": kind, "created": 0, "model": server.options.name}
        head["system_fingerprint"] = "{}:{}".format(*server.server_address)

        def with_text(text, finish_reason=None):
            message = {"delta" if is_stream else "message": {"role": "assistant", "content": text}}
            choice = {"index": 0, "finish_reason": finish_reason}
            return head | {"choices": [choice | (message if is_chat else {"text": text})]}

        if is_stream:
            self._start(200, "text/event-stream", "Transfer-Encoding", "chunked")
            if is_chat:
                self._send_event(with_text(""))
        try:
            cached = self._generate(
                prompt, words, lambda token: is_stream and self._send_event(with_text(token))
            )
        except _GenerationError:
            server.count(failed=1)
            error = _error(500, "The engine failed.")
            return self._end_stream(error) if is_stream else self._answer(500, error)
        server.count(finished=1, prompt_tokens=len(prompt), cached_tokens=cached)
        usage = {
            "prompt_tokens": len(prompt),
            "completion_tokens": len(words),
            "total_tokens": len(prompt) + len(words),
            "prompt_tokens_details": {"cached_tokens": cached},
        }
        last = with_text("" if is_stream else " ".join(words), "length" if limit else "stop")
        if not is_stream:
            return self._answer(200, last | {"usage": usage})
        if (request.get("stream_options") or {}).get("include_usage"):
            return self._end_stream(last, head | {"choices": [], "usage": usage})
        return self._end_stream(last)

    def _generate(self, prompt, words, on_token):
        options = self.server.options
        with self._slot():
            cached = self.server.cache.use(prompt)
            prefill = (len(prompt) - cached) * options.prefill_seconds
            self._wait(options.first_token_seconds + prefill)
            for number, word in enumerate(words):
                if number == options.fail_after:
                    raise _GenerationError
                while number == 1 and options.hold_file and options.hold_file.exists():
                    self._wait(_POLL_SECONDS)
                self._wait(options.token_seconds)
                on_token(f" {word}" if number else word)
            self.server.cache.use(prompt + words)
        return cached

    @contextlib.contextmanager
    def _slot(self):
        self.server.count(waiting=1)
        try:
            while not self.server.slots.acquire(timeout=0.05):
                self._wait(0)
        finally:
            self.server.count(waiting=-1)
        self.server.count(running=1)
        try:
            yield
        finally:
            self.server.count(running=-1)
            self.server.slots.release()

    def _wait(self, seconds):
        """Raises as soon as the caller has left."""
        is_readable = select.select([self.connection], [], [], seconds)[0]
        if is_readable and not self.connection.recv(1, socket.MSG_PEEK):
            raise ConnectionResetError

    def _start(self, status, content_type, *framing):
        self.send_response(status)
        self.send_header("Content-Type", content_type)
        self.send_header(*framing)
        self.end_headers()

    def _answer(self, status, value):
        body = json.dumps(value).encode()
        self._start(status, "application/json", "Content-Length", len(body))
        self.wfile.write(body)

    def _refuse(self, status, message):
        self._answer(status, _error(status, message))

    def _send_event(self, value):
        event = f"data: {value if isinstance(value, str) else json.dumps(value)}\n\n".encode()
        self.wfile.write(b"%x\r\n%s\r\n" % (len(event), event))

    def _end_stream(self, *events):
        for event in (*events, "[DONE]"):
            self._send_event(event)
        self.wfile.write(b"0\r\n\r\n")

    def log_message(self, *arguments):
        pass


if __name__ == "__main__":
    # A container's first process ignores a signal that it has no handler for.
    signal.signal(signal.SIGTERM, lambda *_: os._exit(0))
    SimulatedEngine(parse_options()).serve_forever()
