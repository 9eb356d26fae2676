import click

from npuserve.cli.options import Cluster, cluster_options, end_update_options, model_argument


@click.command("abort")
@model_argument()
@cluster_options
@end_update_options
def command(name: str, cluster: Cluster, revision: str | None, timeout: float) -> None:
    """Stop an update or its canary, and return to the last good revision.

    The model is Stalled, as after a failed update, until you correct, revert or restart it.
    """
    from npuserve.cli.cluster.requests import end_update

    click.echo(end_update(cluster.connect(), name, "Abort", revision, timeout))
