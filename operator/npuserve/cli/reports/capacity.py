"""Where a workload's pods could get their cards, and who is in the way."""

from collections import Counter

from npuserve.cli.reports.inventory import Inventory, Stock
from npuserve.cli.reports.report import counted, listed
from npuserve.plan.capacity.fit import describe_need, describe_offers, fits
from npuserve.render.revision import Workload

_NAMED_HOLDERS = 5


def usable_stocks(workload: Workload, inventory: Inventory) -> list[Stock]:
    """On the nodes that could run it, were they empty."""
    stocks = (
        inventory.stock(node.name, workload.pool or "")
        for node in inventory.nodes.values()
        if fits(workload, node) and node.name not in inventory.cordoned
    )
    return sorted((s for s in stocks if s.healthy >= workload.cards), key=lambda s: s.node)


def explain_room(workload: Workload, inventory: Inventory) -> str:
    """Such as: needs 2 rbln-atom; the best node, npu-1, has 1 free; the other is held by a/b."""
    stocks = usable_stocks(workload, inventory)
    if not stocks:
        offers = describe_offers(workload, inventory.nodes)
        return f"needs {describe_need(workload)}; no node fits. {offers}".removesuffix(".")
    need = f"needs {workload.cards} {workload.accelerator.type}"
    if not workload.cards:
        return f"needs no card, and fits {counted(len(stocks), 'node')}"
    if not inventory.sees_every_pod:
        return f"{need}, which {listed([stock.node for stock in stocks[:3]])} could give"
    best = max(stocks, key=lambda stock: stock.free)
    parts = [need, f"the best node, {best.node}, has {best.free or 'none'} free"]
    if best.free < workload.cards:
        parts += _in_the_way(best)
    return "; ".join(parts)


def _in_the_way(stock: Stock) -> list[str]:
    by_holder: Counter[str] = Counter()
    for each in stock.holdings:
        by_holder[each.holder] += each.cards
    held = by_holder.total()
    holders = [
        f"{holder} ({cards})" if len(by_holder) > 1 and held > len(by_holder) else holder
        for holder, cards in sorted(by_holder.items())
    ]
    if len(holders) > _NAMED_HOLDERS:
        holders[_NAMED_HOLDERS:] = [f"{len(holders) - _NAMED_HOLDERS} more"]
    if held == 1:
        subject = "the other is" if stock.free else "its card is"
    else:
        subject = f"the other {held} are" if stock.free else f"its {held} cards are"
    parts = [f"{subject} held by {listed(holders)}"] if held else []
    if broken := stock.total - stock.healthy:
        parts.append(f"{broken} more {'is' if broken == 1 else 'are'} unhealthy")
    return parts
