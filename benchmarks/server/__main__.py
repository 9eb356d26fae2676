"""`python -m benchmarks.server`: prints the tables of docs/benchmarks/server.md."""

import argparse

from benchmarks.server.comparison import compare
from benchmarks.server.lengths import mix_lengths
from benchmarks.server.memory import endure
from benchmarks.server.peers import PEERS
from benchmarks.server.processes import isolate
from benchmarks.server.saturation import saturate
from benchmarks.server.workloads import WORKLOADS
from hack.common import reporting_errors
from hack.tools import tool

_TABLES = ("comparison", "saturation", "lengths", "endurance")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.server")
    parser.add_argument("--tables", nargs="*", choices=_TABLES, default=_TABLES)
    parser.add_argument("--workloads", nargs="+", choices=WORKLOADS, default=list(WORKLOADS))
    parser.add_argument("--peers", nargs="+", choices=PEERS, default=list(PEERS))
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seconds", type=int, default=3, help="of load in each round")
    options = parser.parse_args()

    peers = [PEERS[name] for name in options.peers]
    workloads = [WORKLOADS[name] for name in options.workloads]
    tool("wrk")
    tool("h2load")
    if "comparison" in options.tables:
        for peer in peers:
            peer.install()
    if "lengths" in options.tables:
        PEERS["triton"].install()
    isolate()
    tables = {
        "comparison": compare(peers, workloads, options.rounds, options.seconds),
        "saturation": saturate(options.seconds),
        "lengths": mix_lengths(options.rounds, options.seconds),
        "endurance": endure(),
    }
    for name in options.tables:
        for row in tables[name]:
            print(row, flush=True)
        print()


if __name__ == "__main__":
    with reporting_errors():
        main()
