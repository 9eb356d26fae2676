"""`npuserve-runtime pool`: one server for all the members of a ModelPool."""

import argparse
import os
from pathlib import Path

from npuserve_runtime.contract import layout
from npuserve_runtime.contract.config import ServingConfig
from npuserve_runtime.contract.failure import Failure, Reason
from npuserve_runtime.contract.pool import KEYS_DIR, REVISION_VARIABLE
from npuserve_runtime.fetcher.store import Store, TableFile
from npuserve_runtime.pool.host import Host
from npuserve_runtime.pool.process import serve_pool
from npuserve_runtime.server.process import run_process
from npuserve_runtime.server.uvicorn_ext.listeners import Addresses


def main(arguments: list[str]) -> None:
    parser = argparse.ArgumentParser("npuserve-runtime pool")
    Store.add_options(parser)
    parser.add_argument("--keys", type=Path, default=KEYS_DIR)
    parser.add_argument("--host", help="default: every interface")
    parser.add_argument("--http-port", type=int, default=layout.HTTP_PORT)
    parser.add_argument("--metrics-port", type=int, default=layout.METRICS_PORT)
    options = parser.parse_args(arguments)
    config = ServingConfig.from_environment()
    if (pool := config.pool) is None:
        raise Failure(Reason.INVALID_REQUEST, "this command runs only in a pool's pod")

    async def life() -> None:
        host = Host(config, pool, Store.from_options(options), options.keys, options.host)
        addresses = Addresses(options.host, options.http_port, metrics_port=options.metrics_port)
        table, revision = TableFile(options.table, pool.name), os.environ.get(REVISION_VARIABLE)
        await serve_pool(host, table, addresses, revision)

    run_process(life())
