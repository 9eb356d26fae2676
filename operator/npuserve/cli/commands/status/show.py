"""Shows one model or several. A watch redraws on a terminal, and prints each change elsewhere."""

import sys
import time
from collections.abc import Callable, Iterator
from typing import TypeVar

from rich.console import Group
from rich.live import Live

from npuserve.cli import terminal
from npuserve.cli.cluster.models import list_models
from npuserve.cli.commands.status import view
from npuserve.cli.commands.status.report import StatusReport, read_status
from npuserve.cli.commands.status.summary import Summary, summarise
from npuserve.cli.output import print_data
from npuserve.cli.terminal import Parts
from npuserve.kube_client.connection import Connection
from npuserve_runtime.contract.failure import Failure, Reason

T = TypeVar("T")

_POLL_SECONDS = 1
# An API server that restarts, or a laptop that changes networks, should not end a watch.
_RECONNECT_TIMEOUT_SECONDS = 30


def watch_model(
    connection: Connection, name: str, output: str | None, timeout: float | None
) -> StatusReport:
    """Until it is ready or stalled."""
    reports = _poll(
        lambda: read_status(connection, name), lambda each: each.state != "Reconciling", timeout
    )
    if output:
        return _print_changes(
            reports, StatusReport.to_json, lambda each: print_model(each, output, in_stream=True)
        )
    if sys.stdout.isatty():
        report = _redraw(reports, view.details)
    else:
        report = _print_changes(
            reports, view.progress_line, lambda each: terminal.show(view.progress_line(each))
        )
        print()
    print_model(report, None)
    return report


def print_model(report: StatusReport, output: str | None, *, in_stream: bool = False) -> None:
    if output:
        print_data(report.to_json(), output, in_stream=in_stream)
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
            print_data({"items": items}, output, in_stream=watch)
        elif models:
            terminal.show(*draw(models))
        else:
            where = f"the namespace {namespace}" if namespace else "any namespace"
            terminal.show(terminal.text(f"There is no model in {where}."), stderr=True)

    lists = _poll(
        lambda: list(map(summarise, list_models(connection, namespace))),
        lambda _: not watch,
        timeout,
    )
    if watch and not output and sys.stdout.isatty():
        show(_redraw(lists, draw))
    else:
        _print_changes(lists, lambda models: models, show)


def _poll(
    read: Callable[[], T], is_final: Callable[[T], bool], timeout: float | None
) -> Iterator[T]:
    """Yields at least once. The last result is final unless the time ran out."""
    started = time.monotonic()
    latest, read_at = read(), started
    yield latest
    while not is_final(latest) and not (timeout and time.monotonic() - started >= timeout):
        time.sleep(_POLL_SECONDS)
        try:
            latest, read_at = read(), time.monotonic()
        except Failure as failure:
            if (
                failure.reason != Reason.NO_CLUSTER
                or time.monotonic() - read_at > _RECONNECT_TIMEOUT_SECONDS
            ):
                raise
        yield latest


def _redraw(source: Iterator[T], draw: Callable[[T], Parts]) -> T:
    with Live(console=terminal.console(), auto_refresh=False, transient=True) as screen:
        for latest in source:
            screen.update(Group(*draw(latest)), refresh=True)
    return latest


def _print_changes(source: Iterator[T], key: Callable[[T], object], show: Callable[[T], None]) -> T:
    shown = None
    for latest in source:
        if key(latest) != shown:
            shown = key(latest)
            show(latest)
    return latest
