"""Stands between a client and a real API server, and breaks what a test asks it to."""

import contextlib
import http.client
import socket
import ssl
import threading
import time
from collections import Counter
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

_EXPIRED = b'{"type":"ERROR","object":{"kind":"Status","reason":"Expired","code":410}}\n'


class ApiProxy(ThreadingHTTPServer):
    request_queue_size = 128

    def __init__(self, port, authority):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.upstream = port, ssl.create_default_context(cafile=authority)
        # When each request came, its method and its path.
        self.seen = []
        # Given the method and the path, returns a status and headers to answer with, or None.
        self.refuse = lambda method, path: None
        # Watches stay open, and their events are lost.
        self.is_muted = False
        self.expired_watches = 0
        self.watches = {}
        self.to_expire = Counter()

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self._cut_watches()
        self.server_close()

    def handle_error(self, request, client_address):
        """Clients hang up on purpose here."""

    def expire_watches(self):
        """Each is cut, and told 410 Gone when it resumes. A young server would replay instead."""
        self.to_expire = Counter(list(self.watches.values()))
        self._cut_watches()

    def _cut_watches(self):
        for connection in list(self.watches):
            with contextlib.suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def _relay(self):
        proxy, path = self.server, self.path
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        proxy.seen.append((time.monotonic(), self.command, path))
        if refusal := proxy.refuse(self.command, path):
            self._start_answer(*refusal)
            return
        watched = path.partition("?")[0] if "watch=true" in path else None
        if proxy.to_expire[watched]:
            proxy.to_expire[watched] -= 1
            proxy.expired_watches += 1
            self._start_answer(200, {"Content-Type": "application/json"})
            self.wfile.write(_EXPIRED)
            return
        port, context = proxy.upstream
        upstream = http.client.HTTPSConnection("127.0.0.1", port, context=context)
        with contextlib.closing(upstream):
            headers = {k: v for k, v in self.headers.items() if k != "Accept-Encoding"}
            upstream.request(self.command, path, body or None, headers)
            connection, response = upstream.sock, upstream.getresponse()
            self._start_answer(response.status, {"Content-Type": response.headers["Content-Type"]})
            if watched:
                self._stream(connection, response, watched)
            else:
                self.wfile.write(response.read())

    def _stream(self, connection, response, watched):
        self.server.watches[connection] = watched
        try:
            for line in response:
                if not self.server.is_muted:
                    self.wfile.write(line)
        finally:
            del self.server.watches[connection]

    def _start_answer(self, status, headers):
        self.send_response_only(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()

    do_GET = do_PUT = do_POST = do_PATCH = do_DELETE = _relay
