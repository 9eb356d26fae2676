"""The table `starts` runs in the development cluster, which it starts and stops unless it is up."""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.in_cluster import enter_cluster, new_namespace
from benchmarks.pools.alone import compare_alone
from benchmarks.pools.models import write_models
from benchmarks.pools.skewed import compare_on_cpu, measure_card
from benchmarks.pools.starts import compare_starts
from benchmarks.pools.swaps import compare_swaps
from benchmarks.pools.triton import PEER
from benchmarks.report import Report
from benchmarks.server.processes import isolate
from hack.common import reporting_errors
from hack.tools import tool

_LOCAL_TABLES = ["card", "cpu", "swaps", "alone"]
_CARD_SECONDS_IN_ROUNDS = 5


def main() -> None:
    tables = [*_LOCAL_TABLES, "starts"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tables", nargs="+", choices=tables, default=tables)
    parser.add_argument("--models", type=int, default=100)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seconds", type=int, default=2, help="of one round")
    parser.add_argument("--swaps", type=int, default=10_000, help="loads, and as many unloads")
    report = Report("pools", parser)
    local = [name for name in _LOCAL_TABLES if name in report.options.tables]
    if "starts" not in report.options.tables:
        _measure_locally(report)
    elif local:
        # One part has a network of its own and the other the cluster's, so each needs a process.
        for part in local, ["starts"]:
            command = [sys.executable, "-m", __package__, *sys.argv[1:], "--tables", *part]
            if status := subprocess.call(command):
                sys.exit(status)
    else:
        enter_cluster(__package__)
        with new_namespace() as namespace:
            report.table("starts", compare_starts(namespace, report.options.rounds))


def _measure_locally(report: Report) -> None:
    options = report.options
    tool("wrk")
    PEER.install()
    isolate()
    with tempfile.TemporaryDirectory() as folder:
        models = write_models(Path(folder), options.models)
        tables = {
            "card": measure_card(models, _CARD_SECONDS_IN_ROUNDS * options.seconds),
            "cpu": compare_on_cpu(models, options.rounds, options.seconds),
            "swaps": compare_swaps(models, options.swaps),
            "alone": compare_alone(options.rounds, options.seconds),
        }
        for name in options.tables:
            report.table(name, tables[name])


if __name__ == "__main__":
    with reporting_errors():
        main()
