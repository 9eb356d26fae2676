import sys

import click

from npuserve.cli.options import Cluster, cluster_options, output_option


@click.command("top")
@cluster_options
@click.option("-A", "--all-namespaces", is_flag=True, help="Show every namespace's models.")
@click.option("--once", is_flag=True, help="Print one table, as it does in a pipe or with -o.")
@output_option
def command(cluster: Cluster, all_namespaces: bool, once: bool, output: str | None) -> None:
    """Show how each model uses its cards, and which cards could be reclaimed."""
    from npuserve.cli import terminal
    from npuserve.cli.commands.top.report import TopReport, Watcher
    from npuserve.cli.commands.top.view import details
    from npuserve.cli.output import print_data
    from npuserve.cli.watching import poll, redraw

    def draw(report: TopReport) -> terminal.Parts:
        return details(report, with_namespaces=all_namespaces)

    def draw_with_notes(report: TopReport) -> terminal.Parts:
        return [*draw(report), *map(terminal.note, report.notes)]

    connection = cluster.connect()
    watcher = Watcher(connection, None if all_namespaces else connection.namespace)
    if not (once or output) and sys.stdout.isatty():
        redraw(poll(watcher.read, lambda _: False, None), draw_with_notes, keeps_last=True)
    elif output:
        print_data(watcher.read().to_json(), output)
    else:
        report = watcher.read()
        terminal.show(*draw(report))
        terminal.show_notes(report.notes)
