"""Started by the chart. These options are not public."""

import asyncio
from typing import Any

import click

from npuserve.logs import log_as_json
from npuserve_runtime.first_process import obey_sigterm

_MEBIBYTE = 1 << 20
_POSITIVE = click.IntRange(min=1)


@click.command()
@click.option("--operator-url", required=True)
@click.option("--host", help="Default: every interface.")
@click.option("--port", default=8080)
@click.option("--max-requests", default=2048, type=_POSITIVE)
@click.option("--max-requests-per-model", default=256, type=_POSITIVE)
@click.option("--max-mebibytes", default=256, type=_POSITIVE)
@click.option("--max-mebibytes-per-model", default=96, type=_POSITIVE)
@click.option("--stall-seconds", default=30.0)
@click.option("--linger-seconds", default=15.0)
@click.option("--leave-seconds", default=170.0)
def main(max_mebibytes: int, max_mebibytes_per_model: int, **others: Any) -> None:
    obey_sigterm()
    from npuserve.activator.process import Options, run_activator

    log_as_json()
    options = Options(
        max_bytes=max_mebibytes * _MEBIBYTE,
        max_bytes_per_model=max_mebibytes_per_model * _MEBIBYTE,
        **others,
    )
    asyncio.run(run_activator(options))


main()
