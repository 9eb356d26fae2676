import click

from npuserve.cli.options import Cluster, cluster_options, model_argument


@click.command("restart")
@model_argument()
@cluster_options
def command(name: str, cluster: Cluster) -> None:
    """Roll out a model afresh, with the bytes now at its URI.

    This also takes up a newer runtime image, tries again after a failed update, and ends a
    rollback by hand. The model's rollout policy applies. A member restarts no pod of its pool,
    and pool/NAME replaces them all.
    """
    from npuserve.api import RESTART_ANNOTATION
    from npuserve.api.pool import resource_name
    from npuserve.cli.cluster.models import annotate_with_time, get_model

    connection = cluster.connect()
    body = get_model(connection, name)
    annotate_with_time(connection, resource_name(body), RESTART_ANNOTATION)
    click.echo(f"{body['kind'].lower()}.npuserve.io/{body['metadata']['name']} restarted")
