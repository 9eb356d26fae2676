"""Lays out one model's report, or a table of several models."""

from datetime import UTC, datetime, timedelta

from rich.table import Table
from rich.text import Text

from npuserve.cli import terminal
from npuserve.cli.commands.status.holders import CardHolder
from npuserve.cli.commands.status.report import MemberReport, StatusReport
from npuserve.cli.commands.status.summary import CanarySummary, Summary
from npuserve.cli.output import print_data
from npuserve.cli.terminal import Parts, counted, duration_text, table, text
from npuserve.plan.conditions import ConditionType
from npuserve_runtime.contract.failure import Reason

_COLOURS = {"Ready": "green", "Reconciling": "yellow", "Stalled": "red", "Degraded": "red"}
_BAR_WIDTH = 20
_AWAITING_LOOK = "Waiting for the next look at the artifact, in case a push has just corrected it."


def print_model(report: StatusReport, output: str | None, *, in_stream: bool = False) -> None:
    if output:
        print_data(report.to_json(), output, in_stream=in_stream)
    else:
        terminal.show(*details(report))
        terminal.show_notes(report.notes)


def _age(moment: datetime) -> str:
    return duration_text((datetime.now(UTC) - moment).total_seconds())


def _fraction(ready: int, wanted: int) -> str:
    """Replicas beyond those wanted are an update's extra ones, or are about to stop."""
    return f"{wanted}/{wanted} +{ready - wanted}" if ready > wanted else f"{ready}/{wanted}"


def _state_and_reason(model: Summary | MemberReport) -> tuple[Text, str]:
    state: str = model.state
    reason = model.reason
    if model.degraded and state == "Ready":
        state, reason = ConditionType.DEGRADED, Reason.SERVER_ERRORS
    return text(state, _COLOURS[state]), reason


def overview(models: list[Summary], *, with_namespaces: bool) -> Table:
    headers = ["NAMESPACE", "NAME", "STATE", "REASON", "READY", "ACCELERATOR", "REVISION"]
    rows = [
        [
            model.namespace,
            model.name,
            *_state_and_reason(model),
            _fraction(model.ready_replicas, model.desired_replicas),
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
            (each.accelerator, each.revision, _fraction(each.ready_replicas, each.replicas))
            for each in report.variants
        ]
        parts += [Text(), table(["VARIANT", "REVISION", "READY"], variants)]
    if report.pods:
        pods = [
            (p.name, p.state, p.revision or "-", p.node or "-", p.restarts, _age(p.created_at))
            for p in report.pods
        ]
        parts += [Text(), table(["POD", "STATE", "REVISION", "NODE", "RESTARTS", "AGE"], pods)]
    if report.members:
        members = [(m.name, *_state_and_reason(m), m.revision or "-") for m in report.members]
        parts += [Text(), table(["MEMBER", "STATE", "REASON", "REVISION"], members)]
    if report.holders:
        holders = [(h.holder, h.cards, ", ".join(h.nodes), _idle(h)) for h in report.holders]
        parts += [Text(), table(["HOLDER", "CARDS", "NODES", "IDLE"], holders)]
    if log := report.log:
        parts += [Text(), text(f"Last lines of {log.pod}/{log.container}:", "bold")]
        parts += [text(f"  {line}") for line in log.lines]
    if report.canary_log:
        parts += [Text(), text("Last lines of the canary that failed:", "bold")]
        parts += [text(f"  {line}") for line in report.canary_log]
    if diagnosis := _diagnosis(report):
        parts += [Text(), table(["", ""], diagnosis)]
    return parts


def _idle(holder: CardHolder) -> str:
    if holder.is_failing:
        return "keeps failing"
    return "-" if holder.idle_seconds is None else duration_text(holder.idle_seconds)


def _headline(report: Summary) -> Text:
    return Text.assemble(
        text(f"{report.namespace}/{report.name}", "bold"),
        " is ",
        text(report.state, f"bold {_COLOURS[report.state]}"),
        text(f" ({report.reason})"),
        text(f", but Degraded ({Reason.SERVER_ERRORS})" if report.degraded else "", "bold red"),
    )


def _properties(report: StatusReport) -> list[tuple[Text, object]]:
    properties: dict[str, object] = {
        "Replicas": _replicas(report),
        "Accelerator": None if report.is_member else report.accelerator,
        "Pool": report.pool if report.is_member else report.pool and f"{report.pool} (leaving)",
        "Members": (report.member_count or "none") if report.is_pool else None,
        "Revision": report.revision,
        **_artifact(report),
        "URL": report.url,
        "Routing": None if report.is_pool else _routing(report),
        "Rollout": _rollout(report),
        **(_canary(report.canary) if report.canary else {}),
    }
    return [(text(label, "bold"), value) for label, value in properties.items() if value]


def _replicas(report: Summary) -> str:
    ready, wanted = report.ready_replicas, report.desired_replicas
    count = f"{ready} ready, {wanted} wanted" if ready > wanted else f"{ready} of {wanted} ready"
    suspended = "; suspended" if report.suspended else ""
    return f"{count}{suspended}{'' if report.available else '; requests are not answered'}"


def _artifact(report: Summary) -> dict[str, str | None]:
    serving, wanted = report.serving_artifact_uri, report.artifact_uri
    digest = report.artifact_digest
    if wanted is None:
        return {}
    if serving is None:
        # Nothing is resolved yet, or the operator is of a release that does not say.
        return {"Artifact" if report.state == "Ready" else "Wanted": wanted, "Digest": digest}
    if serving.rstrip("/") == wanted.rstrip("/"):
        return {"Artifact": wanted, "Digest": digest}
    label = "Serving" if report.available else "Artifact"
    return {label: serving, "Digest": digest, "Wanted": wanted}


def _routing(report: Summary) -> str:
    notice = report.notice(ConditionType.ROUTED)
    if notice is None:
        return "Not routed. The Service spreads connections, unless routing.mode is LeastLoaded."
    return f"{'Routed' if report.routed else 'Not routed'} ({notice.reason}). {notice.message}"


def _canary(canary: CanarySummary) -> dict[str, str | None]:
    share = f"{canary.traffic_percent}%" if canary.traffic_percent else "its replicas' share"
    left = canary.ends_at - datetime.now(UTC)
    time = (
        f"{duration_text(left.total_seconds())} left"
        if left > timedelta(0)
        else "its duration is over"
    )
    return {
        "Canary": f"{canary.revision} gets {share} of the requests; {time}",
        "Answers": f"{counted(canary.errors, 'error')} in {counted(canary.requests, 'request')},"
        f" against {canary.old_errors} in {canary.old_requests} for the old revision",
        "Waits for": canary.waiting_for,
    }


def _rollout(report: StatusReport) -> str | None:
    if (rollout := report.rollout) is None:
        return None
    if report.is_member:
        # It is ready in all of the pool's pods at once.
        return f"{rollout.from_revision} -> {rollout.to_revision}"
    done = min(rollout.ready_replicas, report.desired_replicas)
    filled = _BAR_WIDTH * done // max(1, report.desired_replicas)
    return (
        f"{rollout.from_revision} -> {rollout.to_revision} [{'#' * filled:.<{_BAR_WIDTH}}]"
        f" {done} of {report.desired_replicas} new replicas ready, {rollout.old_ready_replicas} old"
    )


def _diagnosis(report: StatusReport) -> list[tuple[Text, object]]:
    rows = [
        ("Errors" if notice.type == ConditionType.DEGRADED else "Notice", notice.message)
        for notice in report.notices
        if notice.type != ConditionType.ROUTED and notice.message not in report.message
    ]
    is_told_above = report.canary and report.reason in (Reason.CANARY, Reason.AWAITING_PROMOTION)
    if report.reason != Reason.SERVING and not is_told_above:
        # The logs above have the lines that the message quotes.
        message = report.message.partition(" Its last lines:")[0] if report.log else report.message
        if report.canary_log:
            message = message.partition(" The canary's last lines:")[0]
        rows.append(("Cause" if report.state == "Stalled" else "Now", message))
    rows += [("Cards", f"A replica {sentence}.") for sentence in report.cards]
    if report.awaits_look:
        rows.append(("Watch", _AWAITING_LOOK))
    if report.next_step:
        rows.append(("Next", report.next_step))
    elif report.sample_call:
        rows.append(("Try", report.sample_call))
    return [(text(label, "bold"), value) for label, value in rows]


def progress_line(report: StatusReport) -> Text:
    """For a log, where nothing can be redrawn."""
    message = report.message.partition("\n")[0]
    if degraded := report.notice(ConditionType.DEGRADED):
        message += f" {degraded.message}"
    if report.awaits_look:
        message += f" {_AWAITING_LOOK}"
    return text(f"{report.state} ({report.reason}): {message}")
