"""Lays out the text and tables of `npuserve status`."""

from datetime import UTC, datetime

from rich.table import Table
from rich.text import Text

from npuserve.cli.commands.status.report import StatusReport
from npuserve.cli.commands.status.summary import Summary
from npuserve.cli.terminal import Parts, table, text
from npuserve_runtime.contract.failure import Reason

_COLOURS = {"Ready": "green", "Reconciling": "yellow", "Stalled": "red"}
_BAR_WIDTH = 20


def _age(moment: datetime) -> str:
    seconds = max(0, int((datetime.now(UTC) - moment).total_seconds()))
    for unit, length in (("d", 86400), ("h", 3600), ("m", 60)):
        if seconds >= 2 * length:
            return f"{seconds // length}{unit}"
    return f"{seconds}s"


def overview(models: list[Summary], *, with_namespaces: bool) -> Table:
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


def progress_line(report: StatusReport) -> Text:
    """For a log, where nothing can be redrawn."""
    message = report.message.partition("\n")[0]
    return text(f"{report.state} ({report.reason}): {message}")
