"""Shows one model or several. A watch redraws on a terminal, and prints each change elsewhere."""

import sys
import time
from collections.abc import Callable, Iterator
from typing import TypeVar

from rich.console import Group
from rich.live import Live
from rich.table import Table
from rich.text import Text

from npuserve.cli import terminal
from npuserve.cli.cluster.models import list_models
from npuserve.cli.commands.status import view
from npuserve.cli.commands.status.report import StatusReport, read_status
from npuserve.cli.reports.summary import Summary, summarise
from npuserve.kube_client.connection import Connection
from npuserve_runtime.contract.failure import Failure
from npuserve_runtime.contract.reasons import Reason


def show_model(connection: Connection, name: str, output: str | None) -> StatusReport:
    report = read_status(connection, name)
    _print_model(report, output)
    return report


def watch_model(
    connection: Connection, name: str, output: str | None, timeout: float | None
) -> StatusReport:
    """Until it is ready or stalled."""
    reports = readings(
        lambda: read_status(connection, name), lambda seen: seen.state != "Reconciling", timeout
    )
    if output:
        return print_changes(
            reports, StatusReport.to_json, lambda seen: _print_model(seen, output, in_stream=True)
        )
    if sys.stdout.isatty():
        report = redraw(reports, view.details)
    else:
        report = print_changes(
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

    def draw(models: list[Summary]) -> Parts:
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

    lists = readings(
        lambda: list(map(summarise, list_models(connection, namespace))),
        lambda _: not watch,
        timeout,
    )
    if watch and not output and sys.stdout.isatty():
        show(redraw(lists, draw))
    else:
        print_changes(lists, lambda models: models, show)


Seen = TypeVar("Seen")
Parts = list[Text | Table]

_POLL_SECONDS = 1
# An API server that restarts, or a laptop that changes networks, should not end a watch.
_PATIENCE_SECONDS = 30


def readings(
    read: Callable[[], Seen], is_final: Callable[[Seen], bool], timeout: float | None
) -> Iterator[Seen]:
    """At least one, and the last is final unless the time ran out."""
    started = time.monotonic()
    seen, seen_at = read(), started
    yield seen
    while not is_final(seen) and not (timeout and time.monotonic() - started >= timeout):
        time.sleep(_POLL_SECONDS)
        try:
            seen, seen_at = read(), time.monotonic()
        except Failure as failure:
            if (
                failure.reason != Reason.NO_CLUSTER
                or time.monotonic() - seen_at > _PATIENCE_SECONDS
            ):
                raise
        yield seen


def redraw(source: Iterator[Seen], draw: Callable[[Seen], Parts]) -> Seen:
    with Live(console=terminal.console(), auto_refresh=False, transient=True) as screen:
        for seen in source:
            screen.update(Group(*draw(seen)), refresh=True)
    return seen


def print_changes(
    source: Iterator[Seen], key: Callable[[Seen], object], show: Callable[[Seen], None]
) -> Seen:
    shown = None
    for seen in source:
        if key(seen) != shown:
            shown = key(seen)
            show(seen)
    return seen
