"""Shows one model or several, once or as they change."""

import sys

from npuserve.cli import terminal
from npuserve.cli.cluster.models import list_models
from npuserve.cli.commands.status import view
from npuserve.cli.commands.status import watch as watching
from npuserve.cli.commands.status.report import StatusReport, read_status
from npuserve.cli.reports.summary import Summary, summarise
from npuserve.kube_client.connection import Connection


def show_model(connection: Connection, name: str, output: str | None) -> StatusReport:
    report = read_status(connection, name)
    _print_model(report, output)
    return report


def watch_model(
    connection: Connection, name: str, output: str | None, timeout: float | None
) -> StatusReport:
    """Until it is ready or stalled."""
    reports = watching.readings(
        lambda: read_status(connection, name), lambda seen: seen.state != "Reconciling", timeout
    )
    if output:
        return watching.print_changes(
            reports, StatusReport.to_json, lambda seen: _print_model(seen, output, in_stream=True)
        )
    if sys.stdout.isatty():
        report = watching.redraw(reports, view.details)
    else:
        report = watching.print_changes(
            reports, view.progress_line, lambda seen: terminal.show(view.progress_line(seen))
        )
        print()
    _print_model(report, None)
    return report


def _print_model(report: StatusReport, output: str | None, *, in_stream: bool = False) -> None:
    if output:
        terminal.print_data(report.to_json(), output, in_stream=in_stream)
    else:
        terminal.show(*view.details(report))
        terminal.show_notes(report.notes)


def show_models(
    connection: Connection,
    namespace: str | None,
    output: str | None,
    *,
    watch: bool,
    timeout: float | None,
) -> None:
    """In every namespace, if none is given."""

    def draw(models: list[Summary]) -> watching.Parts:
        return [view.overview(models, with_namespaces=namespace is None)]

    def show(models: list[Summary]) -> None:
        if output:
            items = [model.to_json() for model in models]
            terminal.print_data({"items": items}, output, in_stream=watch)
        elif models:
            terminal.show(*draw(models))
        else:
            where = f"the namespace {namespace}" if namespace else "any namespace"
            terminal.show(terminal.text(f"There is no model in {where}."), stderr=True)

    lists = watching.readings(
        lambda: list(map(summarise, list_models(connection, namespace))),
        lambda _: not watch,
        timeout,
    )
    if watch and not output and sys.stdout.isatty():
        show(watching.redraw(lists, draw))
    else:
        watching.print_changes(lists, lambda models: models, show)
