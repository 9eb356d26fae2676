"""The headline charts: horizontal bars, drawn from the cells of a Markdown table."""

import io
import re
import textwrap
from dataclasses import dataclass

import matplotlib.style
from matplotlib.axes import Axes
from matplotlib.figure import Figure

Row = dict[str, str]

_NPUSERVE_COLOUR, _PEER_COLOUR = "#0969da", "#afb8c1"
_STYLE = {
    # The same figures give the same file.
    "svg.hashsalt": "npuserve",
    "svg.fonttype": "none",
    "font.sans-serif": ["DejaVu Sans", "Helvetica", "Arial"],
    "axes.spines.top": False,
    "axes.spines.right": False,
    # Opaque, so that the text reads on a dark page too.
    "figure.facecolor": "white",
}


@dataclass(frozen=True)
class Chart:
    title: str
    # The setup and the peers' configuration.
    caption: str
    # A bar's name, as a format over the table's columns.
    label: str
    # The columns to draw, a panel each, with the label of the panel's axis.
    columns: dict[str, str]
    # A bar whose name starts with this is npuserve's.
    highlight: str = "npuserve"
    # A column whose values each get a panel. An empty cell repeats the cell above.
    group_by: str | None = None

    def svg(self, table: str) -> str:
        groups = self._groups(table)
        panels = [(title, column) for title in groups for column in self.columns]
        grid = (len(panels) // 2, 2) if self.group_by else (1, len(panels))
        height = 1.3 + grid[0] * (0.8 + 0.28 * max(map(len, groups.values())))
        with matplotlib.style.context(["default", _STYLE]):
            figure = Figure(figsize=(10, height), layout="constrained")
            figure.get_layout_engine().set(h_pad=0.1, w_pad=0.1)  # type: ignore[union-attr, call-arg]
            figure.suptitle(self.title, fontsize=13, fontweight="bold")
            figure.supxlabel(textwrap.fill(self.caption, 145), fontsize=9, color="#424a53")
            all_axes = figure.subplots(*grid, sharey=not self.group_by, squeeze=False)
            for axes, (title, column) in zip(all_axes.flat, panels, strict=True):
                axes.set_title(title, fontsize=11)
                self._draw_bars(axes, groups[title], column)
            svg = io.StringIO()
            figure.savefig(svg, format="svg", metadata={"Date": None, "Creator": None})
        return svg.getvalue()

    def _groups(self, table: str) -> dict[str, list[Row]]:
        header, _, *body = (
            [cell.strip().replace("`", "") for cell in line.split("|")[1:-1]]
            for line in table.splitlines()
        )
        groups: dict[str, list[Row]] = {}
        title = ""
        for cells in body:
            row = dict(zip(header, cells, strict=True))
            title = (self.group_by and row[self.group_by]) or title
            groups.setdefault(title, []).append(row)
        return groups

    def _draw_bars(self, axes: Axes, rows: list[Row], column: str) -> None:
        """A cell is a number, or a median with its range: `1,605 (1,480-1,731)`."""
        names = [self.label.format_map(row) for row in rows]
        for position, (name, row) in enumerate(zip(names, rows, strict=True)):
            numbers = re.findall(r"[\d,.]+", row[column])
            value, *extremes = (float(number.replace(",", "")) for number in numbers)
            colour = _NPUSERVE_COLOUR if name.startswith(self.highlight) else _PEER_COLOUR
            axes.barh(position, value, height=0.7, color=colour)
            axes.plot(extremes, [position] * len(extremes), "|-", color="black", linewidth=1)
            end = max([value, *extremes]), position
            axes.annotate(numbers[0], end, (5, 0), textcoords="offset points", va="center")
        axes.set_yticks(range(len(names)), names)
        axes.set_ylim(len(names) - 0.5, -0.5)
        # With room for the longest bar's number.
        axes.set_xlim(0, axes.get_xlim()[1] * 1.2)
        axes.locator_params(axis="x", nbins=4)
        axes.xaxis.set_major_formatter("{x:,g}")
        axes.set_xlabel(self.columns[column])


# By the page and the name of the table.
CHARTS = {
    ("server", "comparison"): Chart(
        "The built-in server beside other model servers, on one core",
        "A trivial ONNX model. Bars are medians and lines are ranges. Batching is up to 32 rows "
        "and 1 ms. Requests have the default headers of requests or grpcio, unless they are bare. "
        "Triton's native backend is C that doubles the values itself, without ONNX Runtime; mosec "
        "has one worker; Ray Serve is throughput-optimized, with HAProxy; KServe's Python server "
        "has no batcher; BentoML batches adaptively.",
        label="{Server}",
        columns={"Requests/s (range)": "Requests a second (more is better)"},
        group_by="Workload",
    ),
    ("server", "photos"): Chart(
        "Photographs through the ResNet example's steps, on one core",
        "Eight callers send JPEGs to a simulated card that takes 2 ms for a batch of up to 4. Bars "
        "are medians and lines are ranges. npuserve runs the example's handler. The peers run the "
        "same steps in Pillow, and decode in full unless they call draft. mosec has one worker, "
        "or a stage that preprocesses and a stage that batches; BentoML batches adaptively.",
        label="{Server}",
        columns={"Per CPU second (range)": "Per CPU second (more is better)"},
        group_by="Photographs",
    ),
    ("server", "lengths"): Chart(
        "Batching requests of three lengths",
        "32 callers send rows of 20, 50 or 100 values to a simulated card that takes 10 ms for a "
        "batch of up to 8 rows. Bars are medians and lines are ranges. Triton runs its Python "
        "backend with max_batch_size: 8 and dynamic_batching {}; ragged adds allow_ragged_batch.",
        label="{Server}",
        columns={
            "Rows a batch (range)": "Rows a batch (8 is full)",
            "Requests/s (range)": "Requests a second (more is better)",
        },
    ),
    ("scaling", "trace"): Chart(
        "Twelve models on four cards, with skewed, bursty traffic",
        "2,600 requests in 200 s, on simulated cards. With fixed replicas, the four busiest models "
        "have one replica each and the others have none. Otherwise every model starts asleep, with "
        "minReplicas: 0 and maxReplicas: 1. Less is better in each panel.",
        label="{Replicas}",
        columns={
            "Card-seconds": "Card time, card-seconds",
            "Failed": "Failed requests",
            "p99, s": "p99 latency, seconds",
        },
        highlight="yieldAfter",
    ),
    ("pools", "cpu"): Chart(
        "A hundred small ONNX models with skewed traffic, on one core",
        "64 callers, and every model loaded. npuserve is a ModelPool's server with its fetcher. "
        "Triton has explicit model control, dynamic batching up to 32 rows, and a small C backend "
        "on the same ONNX Runtime. Bars for requests are medians, and lines are ranges.",
        label="{Server}",
        columns={
            "Requests/s (range)": "Requests a second (more is better)",
            "MiB": "Memory, MiB (less is better)",
        },
    ),
    ("fleet", "sync"): Chart(
        "What the operator uses to deploy many models",
        "From the operator's start until every model has its objects, on a real API server with no "
        "pods. Plain kopf is one on.create handler that creates the same objects once, with "
        "scanning and Events off; it watches no child and repairs nothing.",
        label="{Operator}, {Models} models",
        columns={
            "CPU, s": "CPU time, seconds (less is better)",
            "Peak MiB": "Peak memory, MiB (less is better)",
        },
    ),
}
