import click

from npuserve.cli.options import (
    EXIT_PROBLEM_FOUND,
    Cluster,
    cluster_options,
    filenames_option,
    output_option,
)


@click.command("plan")
@filenames_option
@cluster_options
@output_option
def command(filenames: tuple[str, ...], cluster: Cluster, output: str | None) -> None:
    """Say what applying manifests would restart, and if there is room.

    It changes nothing. The exit code is 3 if downtime would follow, or a rollout could not finish.
    """
    from npuserve.cli import terminal
    from npuserve.cli.commands.plan.report import details, read_plan
    from npuserve.cli.commands.plan.simulation import FAILING_VERDICTS
    from npuserve.cli.manifests.validation import read_valid_manifests
    from npuserve.cli.output import print_data

    manifests = read_valid_manifests(filenames)
    connection = cluster.connect()
    manifests.set_namespace(connection.namespace, enforce=cluster.namespace is not None)
    report = read_plan(connection, manifests)
    if output:
        print_data(report.to_json(), output)
    else:
        for preview in report.models:
            terminal.show(*details(preview))
        terminal.show_notes(report.notes)
    if any(preview.verdict in FAILING_VERDICTS for preview in report.models):
        raise click.exceptions.Exit(EXIT_PROBLEM_FOUND)
