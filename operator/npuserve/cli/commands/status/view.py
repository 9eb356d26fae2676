"""Prints one model or several. A watch redraws on a terminal, and prints each change elsewhere."""

import sys
import time
from collections.abc import Callable, Iterator
from datetime import UTC, datetime
from typing import TypeVar

from rich.console import Group
from rich.live import Live
from rich.table import Table
from rich.text import Text

from npuserve.cli import terminal
from npuserve.cli.cluster.models import list_models
from npuserve.cli.commands.status.report import StatusReport, read_status
from npuserve.cli.commands.status.summary import Summary, summarise
from npuserve.cli.output import print_data
from npuserve.cli.terminal import Parts, table, text
from npuserve.kube_client.connection import Connection
from npuserve_runtime.contract.failure import Failure, Reason

T = TypeVar("T")

_POLL_SECONDS = 1
# An API server that restarts, or a laptop that changes networks, should not end a watch.
_RECONNECT_TIMEOUT_SECONDS = 30
_COLOURS = {"Ready": "green", "Reconciling": "yellow", "Stalled": "red"}
_BAR_WIDTH = 20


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
        report = _redraw(reports, details)
    else:
        report = _print_changes(
            reports, _progress_line, lambda each: terminal.show(_progress_line(each))
        )
        print()
    print_model(report, None)
    return report


def print_model(report: StatusReport, output: str | None, *, in_stream: bool = False) -> None:
    if output:
        print_data(report.to_json(), output, in_stream=in_stream)
    else:
        terminal.show(*details(report))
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
        return [_overview(models, with_namespaces=namespace is None)]

    def show(models: list[Summary]) -> None:
        if output:
            items = [model.to_json() for model in models]
            print_data({"items": items}, output, in_stream=watch)
        elif models:
            terminal.show(*draw(models))
        else:
            where = f"the namespace {namespace}" if namespace else "any namespace"
            terminal.show(text(f"There is no model in {where}."), stderr=True)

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


def _age(moment: datetime) -> str:
    seconds = max(0, int((datetime.now(UTC) - moment).total_seconds()))
    for unit, length in (("d", 86400), ("h", 3600), ("m", 60)):
        if seconds >= 2 * length:
            return f"{seconds // length}{unit}"
    return f"{seconds}s"


def _overview(models: list[Summary], *, with_namespaces: bool) -> Table:
    headers = ["NAMESPACE", "NAME", "STATE", "REASON", "READY", "ACCELERATOR", "REVISION"]
    rows = [
        [
            model.namespace,
            model.name,
            text(model.state, _COLOURS[model.state]),
            model.reason,
            f"{model.ready_replicas}/{model.desired_replicas}",
            model.accelerator,
            model.revision or "-",
        ]
        for model in models
    ]
    first = 0 if with_namespaces else 1
    return table(headers[first:], [row[first:] for row in rows])


def details(report: StatusReport) -> Parts:
    """The cause and the next step come last, next to the prompt."""
    parts: Parts = [_headline(report), Text(), table(["", ""], _properties(report))]
    if len(report.variants) > 1:
        variants = [
            (each.accelerator, each.revision, f"{each.ready_replicas}/{each.replicas}")
            for each in report.variants
        ]
        parts += [Text(), table(["VARIANT", "REVISION", "READY"], variants)]
    if report.pods:
        pods = [
            (p.name, p.state, p.revision or "-", p.node or "-", p.restarts, _age(p.created_at))
            for p in report.pods
        ]
        parts += [Text(), table(["POD", "STATE", "REVISION", "NODE", "RESTARTS", "AGE"], pods)]
    if log := report.log:
        parts += [Text(), text(f"Last lines of {log.pod}/{log.container}:", "bold")]
        parts += [text(f"  {line}") for line in log.lines]
    if diagnosis := _diagnosis(report):
        parts += [Text(), table(["", ""], diagnosis)]
    return parts


def _headline(report: Summary) -> Text:
    return Text.assemble(
        text(f"{report.namespace}/{report.name}", "bold"),
        " is ",
        text(report.state, f"bold {_COLOURS[report.state]}"),
        text(f" ({report.reason})"),
    )


def _properties(report: StatusReport) -> list[tuple[Text, object]]:
    answering = "" if report.available else "; requests are not answered"
    properties: dict[str, object] = {
        "Replicas": f"{report.ready_replicas} of {report.desired_replicas} ready{answering}",
        "Accelerator": report.accelerator,
        "Revision": report.revision,
        "Artifact": report.artifact_uri,
        "Digest": report.artifact_digest,
        "URL": report.url,
        "Rollout": _rollout(report),
    }
    return [(text(label, "bold"), value) for label, value in properties.items() if value]


def _rollout(report: StatusReport) -> str | None:
    if (rollout := report.rollout) is None:
        return None
    done = min(rollout.ready_replicas, report.desired_replicas)
    filled = _BAR_WIDTH * done // max(1, report.desired_replicas)
    return (
        f"{rollout.from_revision} -> {rollout.to_revision} [{'#' * filled:.<{_BAR_WIDTH}}]"
        f" {done} of {report.desired_replicas} new replicas ready, {rollout.old_ready_replicas} old"
    )


def _diagnosis(report: StatusReport) -> list[tuple[Text, object]]:
    rows = [("Notice", notice.message) for notice in report.notices]
    if report.reason != Reason.SERVING:
        # The log above has the lines that a crash's message quotes.
        message = report.message.partition(" Its last lines:")[0] if report.log else report.message
        rows.append(("Cause" if report.state == "Stalled" else "Now", message))
    rows += [("Cards", f"A replica {sentence}.") for sentence in report.cards]
    if report.next_step:
        rows.append(("Next", report.next_step))
    return [(text(label, "bold"), value) for label, value in rows]


def _progress_line(report: StatusReport) -> Text:
    """For a log, where nothing can be redrawn."""
    message = report.message.partition("\n")[0]
    return text(f"{report.state} ({report.reason}): {message}")
