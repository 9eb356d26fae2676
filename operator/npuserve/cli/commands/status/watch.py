"""Follows one model or several. A watch redraws on a terminal, and prints each change elsewhere."""

import sys
import time
from collections.abc import Callable, Iterator
from typing import TypeVar

from npuserve.cli import terminal
from npuserve.cli.cluster.models import get_model, list_resources
from npuserve.cli.commands.status.looks import NextLook
from npuserve.cli.commands.status.report import StatusReport, explain, visible_pods
from npuserve.cli.commands.status.summary import Summary, summarise
from npuserve.cli.commands.status.view import details, overview, print_model, progress_line
from npuserve.cli.output import print_data
from npuserve.cli.terminal import Parts, text
from npuserve.cli.watching import poll, redraw
from npuserve.kube_client.connection import Connection
from npuserve_runtime.contract.failure import Reason

T = TypeVar("T")


def watch_model(
    connection: Connection, name: str, output: str | None, timeout: float | None
) -> StatusReport:
    """Until it is ready, stalled or waits for a person."""
    next_look = NextLook()

    def read() -> StatusReport:
        body = get_model(connection, name)
        pods = visible_pods(connection, body)
        report = explain(connection, body, pods, reads_holders=False)
        is_awaited = next_look.is_awaited(report, body, pods or [], time.monotonic())
        return report.model_copy(update={"awaits_look": is_awaited})

    reports = poll(read, _is_final, timeout)
    if output:
        return _print_changes(
            reports, StatusReport.to_json, lambda each: print_model(each, output, in_stream=True)
        )
    if sys.stdout.isatty():
        report = redraw(reports, details)
    else:
        report = _print_changes(
            reports, progress_line, lambda each: terminal.show(progress_line(each))
        )
        print()
    print_model(report, None)
    return report


def _is_final(report: StatusReport) -> bool:
    if report.state == "Reconciling":
        return report.reason == Reason.AWAITING_PROMOTION
    return not report.awaits_look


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
        return [overview(models, with_namespaces=namespace is None)]

    def show(models: list[Summary]) -> None:
        if output:
            # Scripts take every item for a model, with an artifact.
            items = [each.to_json() for each in models if not each.is_pool]
            pools = [each.to_json() for each in models if each.is_pool]
            print_data({"items": items, "pools": pools}, output, in_stream=watch)
        elif models:
            terminal.show(*draw(models))
        else:
            where = f"the namespace {namespace}" if namespace else "any namespace"
            terminal.show(text(f"There is no model in {where}."), stderr=True)

    lists = poll(
        lambda: list(map(summarise, list_resources(connection, namespace))),
        lambda _: not watch,
        timeout,
    )
    if watch and not output and sys.stdout.isatty():
        show(redraw(lists, draw))
    else:
        _print_changes(lists, lambda models: models, show)


def _print_changes(source: Iterator[T], key: Callable[[T], object], show: Callable[[T], None]) -> T:
    shown = None
    for latest in source:
        if key(latest) != shown:
            shown = key(latest)
            show(latest)
    return latest
