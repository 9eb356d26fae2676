from datetime import datetime

import click

from npuserve.cli.options import Cluster, cluster_options, model_argument, output_option


@click.command("history")
@model_argument()
@cluster_options
@output_option
def command(name: str, cluster: Cluster, output: str | None) -> None:
    """List the revisions of a model or pool, and what became of each."""
    from npuserve.cli import terminal
    from npuserve.cli.cluster.change_to_commit import commit_lines
    from npuserve.cli.cluster.models import get_model
    from npuserve.cli.cluster.revisions import read_revisions
    from npuserve.cli.output import print_data

    connection = cluster.connect()
    report = read_revisions(connection, get_model(connection, name)).report()
    if output:
        print_data(report.to_json(), output)
        return
    if not report.revisions:
        terminal.show_notes([f"{name} has no revision yet."])
        return
    headers = ["REVISION", "CREATED", "SERVED FROM", "UNTIL", "OUTCOME", "URI", "DIGEST", "POOL"]
    rows = [
        [
            each.revision,
            *map(_time, (each.created_at, each.served_from, each.served_until)),
            f"{each.outcome} ({each.reason})" if each.outcome == "RolledBack" else each.outcome,
            each.artifact_uri,
            each.artifact_digest and each.artifact_digest[: len("sha256:") + 12],
            each.pool,
        ]
        for each in report.revisions
    ]
    # A pool has no artifact, and most models have never been in a pool.
    shown = [index for index in range(len(headers)) if any(row[index] for row in rows)]
    cells = ([row[index] or "-" for index in shown] for row in rows)
    parts: terminal.Parts = [terminal.table([headers[index] for index in shown], cells)]
    if causes := [f"{each.revision}: {each.message}" for each in report.revisions if each.message]:
        parts += map(terminal.text, ["", *causes])
    if report.to_commit:
        parts += [terminal.text(""), *commit_lines(report.to_commit)]
    terminal.show(*parts)


def _time(moment: datetime | None) -> str:
    return f"{moment:%Y-%m-%dT%H:%M:%SZ}" if moment else "-"
