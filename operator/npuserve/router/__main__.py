"""Started by the operator. These options are not public."""

import asyncio
import logging
from pathlib import Path

import click

from npuserve.logs import log_as_json
from npuserve_runtime.first_process import obey_sigterm


@click.command()
@click.option("--table-file", required=True, type=click.Path(path_type=Path))
@click.option("--table-url", help="The operator's feed of the same table, with its pods.")
@click.option("--host", help="Default: every interface.")
@click.option("--drain-seconds", default=170.0, help="A language model may ask for longer.")
def main(table_file: Path, table_url: str | None, host: str | None, drain_seconds: float) -> None:
    obey_sigterm()
    from npuserve.router.haproxy import HaproxyError
    from npuserve.router.process import run_router

    log_as_json()
    try:
        asyncio.run(run_router(table_file, table_url, host, drain_seconds))
    except* (HaproxyError, OSError) as errors:
        logging.getLogger(__package__).error("%s", errors.exceptions[0])
        raise SystemExit(1) from None


main()
