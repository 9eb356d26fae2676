import click

from npuserve.cli.options import Cluster, cluster_options, end_update_options, model_argument


@click.command("promote")
@model_argument()
@cluster_options
@end_update_options
def command(name: str, cluster: Cluster, revision: str | None, timeout: float) -> None:
    """Let a canary pass now, whatever it still waits for.

    The new revision then replaces the old replicas.
    """
    from npuserve.cli.cluster.requests import end_update

    click.echo(end_update(cluster.connect(), name, "Promote", revision, timeout))
