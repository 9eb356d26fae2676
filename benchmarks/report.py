"""Writes a benchmark's tables into its page under docs/benchmarks, and draws their charts.

A page marks each table with `<!-- table: NAME -->`. A chart is drawn from the text of its table, so
the two cannot disagree. `python -m benchmarks.report` draws every chart again from the pages.
"""

import argparse
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from statistics import median

from benchmarks.charts import CHARTS
from hack.common import ROOT, HackError, progress, reporting_errors

PAGES = ROOT / "docs/benchmarks"


class Report:
    """A run with other options than the defaults only prints, since the page gives its method.

    `--tables` is the exception: each table that it names is still measured in full.
    """

    def __init__(self, area: str, parser: argparse.ArgumentParser, pages: Path = PAGES) -> None:
        self.options = parser.parse_args()
        self._page = pages / f"{area}.md"
        defaults = vars(parser.parse_args([]))
        self._is_standard = all(
            value == defaults[name]
            for name, value in vars(self.options).items()
            if name != "tables"
        )

    def table(self, name: str, lines: Iterable[str]) -> None:
        """Prints each line of Markdown as it is measured, and saves the table once it is whole."""
        table = ""
        for line in lines:
            print(line, flush=True)
            table += f"{line}\n"
        print(flush=True)
        if not self._is_standard:
            progress(f"Left {self._page.name} as it is, because the options are not the defaults")
            return
        old = _find_table(self._page, name)
        _draw_chart(self._page, name, table)
        self._page.write_text(old.string[: old.start(1)] + table + old.string[old.end(1) :])
        progress(f"Updated the table `{name}` in {self._page.name}. Check the text around it")


def median_and_range(values: Sequence[float], digits: int = 0) -> str:
    middle, least, most = (f"{pick(values):,.{digits}f}" for pick in (median, min, max))
    return f"{middle} ({least}-{most})"


def redraw_charts(pages: Path = PAGES) -> None:
    for area, name in CHARTS:
        page = pages / f"{area}.md"
        _draw_chart(page, name, _find_table(page, name)[1])


def _find_table(page: Path, name: str) -> re.Match[str]:
    marker = f"<!-- table: {name} -->"
    if not (match := re.search(rf"{marker}\s+((?:\|.*\n?)+)", page.read_text())):
        raise HackError(f"{page} has no table under `{marker}`")
    return match


def _draw_chart(page: Path, name: str, table: str) -> None:
    # A table that was never measured has only its two lines of heading.
    if (chart := CHARTS.get((page.stem, name))) and len(table.splitlines()) > 2:
        page.with_name(f"{page.stem}-{name}.svg").write_text(chart.svg(table))


if __name__ == "__main__":
    with reporting_errors():
        redraw_charts()
