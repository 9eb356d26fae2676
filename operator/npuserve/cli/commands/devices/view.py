from collections import Counter

from rich.table import Table
from rich.text import Text

from npuserve.cli.commands.devices.report import Devices, DevicesReport
from npuserve.cli.reports.report import listed
from npuserve.cli.terminal import table, text

_HEADERS = ["NODE", "CLASS", "PRODUCT", "DRIVER", "TOTAL", "FREE", "HELD BY"]


def details(report: DevicesReport) -> list[Text | Table]:
    if not report.devices:
        return [text("No node advertises a card. Check that the vendor's device plugin runs.")]
    parts: list[Text | Table] = [table(_HEADERS, map(_row, report.devices))]
    if unmatched := report.unmatched_resources:
        advice = (
            f"No class matches {listed(unmatched)}. Create an AcceleratorClass, or give the"
            " resource's name as accelerator.type."
        )
        parts += [Text(), text(advice, "yellow")]
    return parts


def _row(devices: Devices) -> list[object]:
    is_usable = devices.node_state == "Ready"
    held: Counter[str] = Counter()
    for each in devices.holders:
        name = (
            f"{each.namespace}/{each.model}" if each.model else f"pod {each.namespace}/{each.pod}"
        )
        held[name] += each.cards
    return [
        devices.node if is_usable else text(f"{devices.node} ({devices.node_state})", "red"),
        ", ".join(devices.classes) or text(f"{devices.resource} (no class)", "yellow"),
        devices.product or "-",
        devices.driver or "-",
        text(f"{devices.total} ({devices.unhealthy} unhealthy)", "red")
        if devices.unhealthy
        else devices.total,
        "?" if devices.free is None else text(devices.free, "green" if devices.free else ""),
        ", ".join(f"{name} ({cards})" for name, cards in sorted(held.items())) or "-",
    ]
