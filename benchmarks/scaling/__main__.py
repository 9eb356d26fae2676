"""Runs in the development cluster, which it starts and stops unless it is already up."""

import argparse

from benchmarks.in_cluster import enter_cluster, new_namespace
from benchmarks.report import Report
from benchmarks.scaling.replay import compare_on_trace, time_scale_up
from benchmarks.scaling.starts import compare_starts, compare_wakes
from hack.common import reporting_errors


def main() -> None:
    tables = ["starts", "giving-way", "trace"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tables", nargs="+", choices=tables, default=tables)
    parser.add_argument("--rounds", type=int, default=5, help="of each kind of start")
    parser.add_argument("--seconds", type=int, default=200, help="the length of the trace")
    report = Report("scaling", parser)
    options = report.options
    enter_cluster(__package__)
    if "starts" in options.tables:
        with new_namespace() as namespace:
            report.table("starts", compare_starts(namespace, options.rounds))
    if "giving-way" in options.tables:
        with new_namespace() as namespace:
            report.table("giving-way", compare_wakes(namespace, options.rounds))
    if "trace" in options.tables:
        with new_namespace() as namespace:
            report.table("trace", compare_on_trace(namespace, options.seconds))
            report.table("scale-up", time_scale_up(namespace))


if __name__ == "__main__":
    with reporting_errors():
        main()
