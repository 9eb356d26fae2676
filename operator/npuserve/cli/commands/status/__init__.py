import click

from npuserve.cli.options import (
    EXIT_PROBLEM_FOUND,
    Cluster,
    cluster_options,
    duration,
    model_argument,
    output_option,
)


@click.command("status")
@model_argument(required=False)
@cluster_options
@click.option("-A", "--all-namespaces", is_flag=True, help="List every namespace's models.")
@click.option("-w", "--watch", is_flag=True, help="Follow NAME until it is ready or stalled.")
@click.option("--timeout", type=duration, help="Stop watching after this long, such as 5m.")
@output_option
def command(
    name: str | None,
    cluster: Cluster,
    all_namespaces: bool,
    watch: bool,
    timeout: float | None,
    output: str | None,
) -> None:
    """Say what is wrong with a model or pool and why, or list them.

    A pool is named pool/NAME. With NAME, the exit code is 3 unless it is ready and not degraded. A
    watch also ends when a canary waits for a person.
    """
    if name is not None and all_namespaces:
        raise click.UsageError("-A lists every model. For one of them, give -n NAMESPACE.")
    if timeout is not None and not watch:
        raise click.UsageError("--timeout needs --watch")
    from npuserve.cli.commands.status.report import read_status
    from npuserve.cli.commands.status.view import print_model
    from npuserve.cli.commands.status.watch import show_models, watch_model

    connection = cluster.connect()
    if name is None:
        namespace = None if all_namespaces else connection.namespace
        show_models(connection, namespace, output, watch=watch, timeout=timeout)
        return
    if watch:
        report = watch_model(connection, name, output, timeout)
    else:
        report = read_status(connection, name)
        print_model(report, output)
    if not report.is_well:
        raise click.exceptions.Exit(EXIT_PROBLEM_FOUND)
