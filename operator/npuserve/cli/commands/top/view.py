"""Lays out the report of `npuserve top`."""

from rich.text import Text

from npuserve.cli.commands.top.report import ModelUsage, Reclaimable, TopReport
from npuserve.cli.terminal import Parts, counted, duration_text, table, text

_HEADERS = ["NAMESPACE", "NAME", "STATUS", "CLASS", "CARDS", "BUSY", "PADDING", "QUEUE", "IDLE"]
_WHY = {
    "Failing": "It keeps failing to start, and gives way when another model needs a card.",
    "Spare": "Its load needs fewer replicas, and they give way when another model needs a card.",
    "Idle": "It is idle, and gives way when another model needs a card.",
}
_NOT_OFFERED = "It is idle, and keeps its cards. See autoscaling.minReplicas: 0 and yieldAfter."


def details(report: TopReport, *, with_namespaces: bool) -> Parts:
    if not report.models:
        return [text("There is no model.")]
    first = 0 if with_namespaces else 1
    parts: Parts = [table(_HEADERS[first:], (_row(each)[first:] for each in report.models)), Text()]
    held = sum(sum(each.cards.values()) for each in report.models)
    if not (cards := sum(each.cards for each in report.reclaimable)):
        return [*parts, text(f"The models hold {counted(held, 'card')}. None could be reclaimed.")]
    headline = f"The models hold {counted(held, 'card')}, of which {cards} could be reclaimed:"
    rows = (_reclaimable(each, with_namespaces) for each in report.reclaimable)
    return [*parts, text(headline, "bold"), table(["", "", ""], rows)]


def _row(model: ModelUsage) -> list[object]:
    def percent(share: float | None) -> str:
        return "-" if share is None else f"{share:.0%}"

    return [
        model.namespace,
        model.name,
        model.reason,
        ", ".join(model.cards) or "-",
        ", ".join(map(str, model.cards.values())) or 0,
        percent(model.busy),
        percent(model.padding),
        "-" if model.queued is None else model.queued,
        "-" if model.idle_seconds is None else duration_text(model.idle_seconds),
    ]


def _reclaimable(each: Reclaimable, with_namespaces: bool) -> list[str]:
    name = f"{each.namespace}/{each.name}" if with_namespaces else each.name
    why = _WHY[each.why] if each.gives_way else _NOT_OFFERED
    return [f"  {name}", counted(each.cards, "card"), why]
