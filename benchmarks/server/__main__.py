"""Measures the tables of docs/benchmarks/server.md."""

import argparse

from benchmarks.report import Report
from benchmarks.server.comparison import compare_servers
from benchmarks.server.lengths import measure_lengths
from benchmarks.server.memory import measure_memory
from benchmarks.server.peers import PEERS
from benchmarks.server.photos import compare_on_photographs
from benchmarks.server.processes import isolate
from benchmarks.server.saturation import measure_saturation
from benchmarks.server.workloads import WORKLOADS
from hack.common import reporting_errors
from hack.tools import tool

_TABLES = ("comparison", "photos", "saturation", "lengths", "memory")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tables", nargs="*", choices=_TABLES, default=_TABLES)
    parser.add_argument(
        "--workloads",
        nargs="+",
        choices=WORKLOADS,
        default=list(WORKLOADS),
        help="of the comparison",
    )
    parser.add_argument("--peers", nargs="+", choices=PEERS, default=list(PEERS))
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seconds", type=int, default=2, help="of load in each round")
    report = Report("server", parser)
    options = report.options

    peers = [PEERS[name] for name in options.peers]
    workloads = [WORKLOADS[name] for name in options.workloads]
    tool("wrk")
    tool("h2load")
    if {"comparison", "photos"} & set(options.tables):
        for peer in peers:
            peer.install()
    if "lengths" in options.tables:
        PEERS["triton"].install()
    isolate()
    tables = {
        "comparison": compare_servers(peers, workloads, options.rounds, options.seconds),
        "photos": compare_on_photographs(peers, options.rounds, options.seconds),
        "saturation": measure_saturation(options.seconds),
        "lengths": measure_lengths(options.rounds, options.seconds),
        "memory": measure_memory(),
    }
    for name in options.tables:
        report.table(name, tables[name])


if __name__ == "__main__":
    with reporting_errors():
        main()
