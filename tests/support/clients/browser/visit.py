"""visit.py CHROMIUM PORT OUTPUT ORIGINS... opens page.html at PORT, and saves what the page saw.

The page calls one server for each value of NPUSERVE_CORS_ORIGINS. Run this only in a sandbox: the
browser calls out by default, and is left running.
"""

import contextlib
import http.server
import json
import os
import subprocess
import sys
from pathlib import Path
from urllib.parse import urlencode

from tests.support.doubler import KEY, LOCKED, doubler

CHROMIUM, PORT, OUTPUT, *ORIGINS = sys.argv[1:]
OPTIONS = (
    *("--headless", "--disable-gpu", "--no-first-run", "--user-data-dir=profile"),
    *("--disable-background-networking", "--disable-component-update", "--disable-sync"),
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    # It does not start as root otherwise.
    *(["--no-sandbox"] if os.geteuid() == 0 else []),
)
NO_BUS = {"DBUS_SESSION_BUS_ADDRESS": "disabled:", "DBUS_SYSTEM_BUS_ADDRESS": "disabled:"}


class Site(http.server.SimpleHTTPRequestHandler):
    def __init__(self, *arguments):
        super().__init__(*arguments, directory=Path(__file__).parent)

    def do_POST(self):
        Path(OUTPUT).write_bytes(self.rfile.read(int(self.headers["content-length"])))
        self.server.shutdown()


with contextlib.ExitStack() as stack:
    settings = [LOCKED | ({"NPUSERVE_CORS_ORIGINS": each} if each else {}) for each in ORIGINS]
    urls = [stack.enter_context(doubler("Notebook", env)).url for env in settings]
    site = stack.enter_context(http.server.ThreadingHTTPServer(("127.0.0.1", int(PORT)), Site))
    query = urlencode({"task": json.dumps({"key": KEY, "urls": urls})})
    page = f"http://127.0.0.1:{PORT}/page.html?{query}"
    subprocess.Popen([CHROMIUM, *OPTIONS, page], env=os.environ | NO_BUS)
    site.serve_forever()
