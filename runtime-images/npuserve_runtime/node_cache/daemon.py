"""`npuserve-runtime node-cache`: one on each node."""

import argparse
import fcntl
import logging
import os
import signal
import socket
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import grpc

from npuserve_runtime.contract.layout import CACHE_DRIVER
from npuserve_runtime.contract.sizes import parse_size
from npuserve_runtime.node_cache.driver import Driver
from npuserve_runtime.node_cache.store import Store

# The version of everything on disk. Another layout would get another folder.
_LAYOUT = "v1"


def run(arguments: list[str]) -> None:
    parser = argparse.ArgumentParser(prog="npuserve-runtime node-cache")
    parser.add_argument("--size", type=parse_size, required=True, help="such as 50Gi")
    parser.add_argument("--namespace-size", type=parse_size, help="the most for one namespace")
    parser.add_argument("--kubelet-dir", type=Path, default=Path("/var/lib/kubelet"))
    parser.add_argument("--node", default=socket.gethostname())
    options = parser.parse_args(arguments)
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(message)s")
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    os.umask(0o022)

    # Beside the pods' folders, as a hard link cannot leave its file system.
    root = options.kubelet_dir / "plugins" / CACHE_DRIVER / _LAYOUT
    root.mkdir(mode=0o700, parents=True, exist_ok=True)
    # Held until the process ends. During an upgrade, the old daemon may still be there.
    fcntl.flock(os.open(root, os.O_RDONLY), fcntl.LOCK_EX)
    store = Store(root, options.size, options.namespace_size)
    driver = Driver(store, root / "volumes", options.kubelet_dir / "pods", options.node)
    store.trim()
    _serve(driver, options.kubelet_dir / "plugins_registry" / f"{CACHE_DRIVER}.sock")


def _serve(driver: Driver, endpoint: Path) -> None:
    """The kubelet watches the socket's folder, and registers whatever appears there."""
    endpoint.unlink(missing_ok=True)
    server = grpc.server(ThreadPoolExecutor(max_workers=8), handlers=driver.handlers(endpoint))
    server.add_insecure_port(f"unix:{endpoint}")
    endpoint.chmod(0o600)
    server.start()
    try:
        driver.rejected.wait()
        sys.exit(1)
    finally:
        server.stop(grace=2).wait()
        endpoint.unlink(missing_ok=True)
