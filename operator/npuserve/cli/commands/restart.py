import click

from npuserve.cli.options import Cluster, cluster_options, model_argument


@click.command("restart")
@model_argument()
@cluster_options
def command(name: str, cluster: Cluster) -> None:
    """Roll out a model afresh, with the bytes now at its URI.

    This also takes up a newer runtime image, and tries again after a rollback. The model's
    rollout policy applies.
    """
    from npuserve.cli.cluster.models import restart

    connection = cluster.connect()
    restart(connection, name)
    click.echo(f"inferencemodel.npuserve.io/{name} restarted")
