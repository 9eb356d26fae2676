"""Lays out the report of `npuserve top`."""

from rich.text import Text

from npuserve.api.pool import pool_key, pool_named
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
    has_pools = any(pool_named(each.name) for each in report.models)
    shown = slice(first, None if has_pools else -1)
    rows = (_row(each)[shown] for each in report.models)
    parts: Parts = [table([*_HEADERS, "LOADED"][shown], rows), Text()]
    held = sum(sum(each.cards.values()) for each in report.models)
    if not (cards := sum(each.cards for each in report.reclaimable)):
        return [*parts, text(f"The models hold {counted(held, 'card')}. None could be reclaimed.")]
    headline = f"The models hold {counted(held, 'card')}, of which {cards} could be reclaimed:"
    offers = (_reclaimable(each, with_namespaces) for each in report.reclaimable)
    return [*parts, text(headline, "bold"), table(["", "", ""], offers)]


def _row(model: ModelUsage) -> list[object]:
    def percent(share: float | None) -> str:
        return "-" if share is None else f"{share:.0%}"

    return [
        model.namespace,
        model.name,
        model.reason,
        ", ".join(model.cards) or (pool_key(model.pool) if model.pool else "-"),
        ", ".join(map(str, model.cards.values())) or 0,
        percent(model.busy),
        percent(model.padding),
        "-" if model.queued is None else model.queued,
        "-" if model.idle_seconds is None else duration_text(model.idle_seconds),
        "-" if model.loaded is None else model.loaded,
    ]


def _reclaimable(each: Reclaimable, with_namespaces: bool) -> list[str]:
    name = f"{each.namespace}/{each.name}" if with_namespaces else each.name
    why = _WHY[each.why] if each.gives_way else _NOT_OFFERED
    return [f"  {name}", counted(each.cards, "card"), why]
