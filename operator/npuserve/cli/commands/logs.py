import math

import click

from npuserve.cli.options import Cluster, cluster_options, duration, model_argument
from npuserve_runtime.contract.failure import Failure


@click.command("logs")
@model_argument()
@cluster_options
@click.option("-f", "--follow", is_flag=True, help="Go on with new lines and new pods.")
@click.option("-c", "--container", help="Only this one, such as fetch, checks, server or sidecar.")
@click.option("-p", "--previous", is_flag=True, help="From before each container's last restart.")
@click.option("--tail", type=click.IntRange(-1), help="Only this many lines of each container.")
@click.option("--since", type=duration, help="Only lines newer than this, such as 5m.")
@click.option("--timestamps", is_flag=True, help="Start each line with its time.")
def command(
    name: str,
    cluster: Cluster,
    follow: bool,
    container: str | None,
    previous: bool,
    tail: int | None,
    since: float | None,
    timestamps: bool,
) -> None:
    """Print the logs of a model's fetch and server, from every pod.

    A language model's server is its engine, and the sidecar logs the requests that failed. For a
    member of a pool, these are its own lines in the pool's pods. pool/NAME prints them all.
    """
    if follow and previous:
        raise click.UsageError("--previous shows runs that have ended, so it cannot --follow")
    from npuserve.cli.cluster.logs import LogOptions, follow_logs, read_logs

    options = LogOptions(
        container=container,
        tail=None if tail == -1 else tail,
        since_seconds=math.ceil(since) if since else None,
        previous=previous,
        timestamps=timestamps,
    )
    is_complete = True
    for line in (follow_logs if follow else read_logs)(cluster.connect(), name, options):
        if isinstance(line, Failure):
            is_complete = False
            click.echo(f"Error: {line.message}", err=True)
        else:
            source, text = line
            click.echo(f"[{source.pod}/{source.name}] {text}")
    if not is_complete:
        raise click.exceptions.Exit(1)
