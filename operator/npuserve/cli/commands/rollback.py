import click

from npuserve.cli.options import Cluster, cluster_options, duration, model_argument, output_option

_TIMEOUT_SECONDS = 600


@click.command("rollback")
@model_argument()
@cluster_options
@click.option(
    "--to",
    metavar="REVISION",
    help="One that `npuserve history` lists. Default: the one that served before the present one,"
    " or during an update the last good one.",
)
@click.option(
    "--timeout",
    type=duration,
    help="For the operator's answer.  [default: 10m, and a language model's llm.startupTime]",
)
@output_option
def command(
    name: str, cluster: Cluster, to: str | None, timeout: float | None, output: str | None
) -> None:
    """Return to an earlier revision at once, with no canary.

    The operator first checks that the revision's own bytes can be fetched. It then serves them
    until the spec asks for something else. This prints the change that makes the spec agree.
    """
    from npuserve.api.pool import resource_name
    from npuserve.cli import terminal
    from npuserve.cli.cluster.change_to_commit import change_to_commit, commit_lines
    from npuserve.cli.cluster.models import get_model, language_fields
    from npuserve.cli.cluster.requests import ask, request_for
    from npuserve.cli.cluster.revisions import read_revisions
    from npuserve.cli.output import print_data
    from npuserve.plan.revisions.served import has_served

    connection = cluster.connect()
    body = get_model(connection, name)
    name, revisions = resource_name(body), read_revisions(connection, body)
    revision = revisions.named(to) if to else revisions.previous()
    if has_served(revision, revisions.status) is None:
        terminal.show_notes([f"no record says whether revision {revision.name} ever served."])
    if timeout is None:
        # The answer waits for a download of the revision's bytes.
        timeout = _TIMEOUT_SECONDS + language_fields(body).startup_seconds
    answer = ask(connection, name, request_for(body, "Rollback", revision.name), timeout)
    change = change_to_commit(body, revision)
    if output:
        print_data(change.to_json(), output)
        return
    follow = f"Follow it with `npuserve status {name} -n {connection.namespace} --watch`."
    terminal.show(terminal.text(f"{answer} {follow}"), *commit_lines(change))
