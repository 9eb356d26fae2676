import argparse
import re
import shutil

import pytest

from benchmarks.report import PAGES, Report, redraw_charts

TRACE = [
    "| Replicas | Card-seconds | p50, s | p99, s | Failed |",
    "|---|--:|--:|--:|--:|",
    "| Fixed replicas | 1,234 | 0.1 | 0.2 | 7 |",
    "| `minReplicas: 0` | 567 | 0.3 | 8.9 | 0 |",
]


@pytest.fixture
def pages(tmp_path):
    return shutil.copytree(PAGES, tmp_path / "pages")


def contents(folder):
    return {file.name: file.read_text() for file in folder.iterdir()}


def chart_texts(folder):
    return {
        svg.name: re.findall(r">([^<]*)</text>", svg.read_text()) for svg in folder.glob("*.svg")
    }


def report_trace(pages, monkeypatch, *arguments):
    parser = argparse.ArgumentParser()
    parser.add_argument("--tables")
    parser.add_argument("--seconds", type=int, default=100)
    monkeypatch.setattr("sys.argv", ["scaling", *arguments])
    Report("scaling", parser, pages).table("trace", TRACE)
    return contents(pages)


def test_the_published_charts_show_the_published_tables(pages):
    for svg in pages.glob("*.svg"):
        svg.unlink()
    redraw_charts(pages)
    assert chart_texts(pages) == chart_texts(PAGES), "run `python -m benchmarks.report`"


def test_only_a_standard_run_replaces_a_table_and_its_chart(pages, monkeypatch):
    before = contents(pages)
    assert report_trace(pages, monkeypatch, "--seconds=10") == before

    after = report_trace(pages, monkeypatch, "--tables=trace")
    assert {name for name in after if after[name] != before[name]} == {
        "scaling.md",
        "scaling-trace.svg",
    }
    old_table = re.search(r"\| Replicas .*?\n\n", before["scaling.md"], re.DOTALL)[0]
    assert after["scaling.md"] == before["scaling.md"].replace(old_table, "\n".join(TRACE) + "\n\n")
    assert {"1,234", "567", "8.9"} <= set(chart_texts(pages)["scaling-trace.svg"])
    assert report_trace(pages, monkeypatch) == after
