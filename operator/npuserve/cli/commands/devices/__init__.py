import click

from npuserve.cli.options import Cluster, cluster_options, output_option


@click.command("devices")
@cluster_options
# Cards belong to no namespace, but kubectl's users add it out of habit.
@click.option("-A", "--all-namespaces", is_flag=True, hidden=True, expose_value=False)
@output_option
def command(cluster: Cluster, output: str | None) -> None:
    """List each node's cards, and who holds them."""
    from npuserve.cli import terminal
    from npuserve.cli.commands.devices.report import details, read_devices
    from npuserve.cli.output import print_data

    report = read_devices(cluster.connect())
    if output:
        print_data(report.to_json(), output)
    else:
        terminal.show(*details(report))
        terminal.show_notes(report.notes)
