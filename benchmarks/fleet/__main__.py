"""What the operator costs with many models, beside a plain kopf operator."""

import argparse
import os
import random
import statistics
import subprocess
import sys
import time
from pathlib import Path

from benchmarks.fleet import waiting
from benchmarks.fleet.fleet import Fleet, fleet_of
from benchmarks.fleet.pods import metrics_pages
from benchmarks.report import Report, median_and_range
from benchmarks.usage import cpu_seconds, peak_rss_mib, wait_until_idle
from hack.common import HackError, progress, reporting_errors, wait_until
from tests.support.api_server import write_kubeconfig
from tests.support.operator_process import OperatorProcess

_EDITS = 300
_REST_SECONDS = 30
# Two of the patrol's rounds.
_SERVING_SECONDS = 120
_TABLES = ("sync", "serving", "waiting")
_TURNS = 10


def _initial_sync(title: str, fleet: Fleet, pid: int) -> str:
    started = time.monotonic()
    wait_until("every Deployment", fleet.has_every_deployment, timeout=3600, interval=2)
    wait_until_idle(pid)
    row = (
        f"| {title} | {len(fleet.models):,} | {cpu_seconds(pid):.1f} | {peak_rss_mib(pid):.0f}"
        f" | {time.monotonic() - started:.0f} | {len(fleet.api.writes()):,} |"
    )
    progress(row)
    return row


def _plain_kopf(size: int) -> str:
    with fleet_of(size) as fleet:
        api = fleet.api
        # It annotates the models, which our own role may not.
        binding = {
            "metadata": {"name": "plain-kopf"},
            "roleRef": {"kind": "ClusterRole", "name": "cluster-admin"},
            "subjects": [{"kind": "Group", "name": "system:serviceaccounts"}],
        }
        api.call("POST", "/apis/rbac.authorization.k8s.io/v1/clusterrolebindings", binding)
        kubeconfig = write_kubeconfig(
            api.folder / "peer", api.url, api.operator_token(), api.authority
        )
        handlers = Path(__file__).with_name("plain_kopf.py")
        command = [sys.executable, "-m", "kopf", "run", "--standalone", "-A", "-q", str(handlers)]
        with subprocess.Popen(command, env=os.environ | {"KUBECONFIG": str(kubeconfig)}) as peer:
            try:
                return _initial_sync("Plain kopf", fleet, peer.pid)
            finally:
                peer.kill()


def _wait_for_full_reconcile(operator: OperatorProcess, fleet: Fleet) -> None:
    wait_until(
        "every model to be reconciled", lambda: operator.reconciles >= len(fleet.models), interval=3
    )
    wait_until_idle(operator.process.pid)


def _edits(fleet: Fleet, chosen: list[int] | None = None, pause: float = 0) -> dict[str, str]:
    chosen = chosen or random.Random(0).choices(range(len(fleet.models)), k=_EDITS)
    times = []
    for number in chosen:
        times.append(fleet.time_edit(number))
        time.sleep(pause)
    percentiles = statistics.quantiles(times, n=100, method="inclusive")
    result = f"p50 {percentiles[49] * 1000:.0f} ms, p99 {percentiles[98] * 1000:.0f} ms"
    return {"Time for an edit to reach its Deployment": result}


def _steady_state(fleet: Fleet, operator: OperatorProcess) -> dict[str, str]:
    progress("Idling, edits, a failover and unrelated objects")
    figures, writes = {}, len(fleet.api.writes())
    time.sleep(_REST_SECONDS)
    figures[f"Writes in {_REST_SECONDS} s with no change"] = f"{len(fleet.api.writes()) - writes}"

    figures |= _edits(fleet)

    wait_until_idle(operator.process.pid)
    writes = len(fleet.api.writes())
    with OperatorProcess(fleet.kubeconfig) as standby:
        wait_until("the standby", lambda: standby.get("/readyz"))
        operator.process.kill()
        killed = time.monotonic()
        wait_until("the failover", lambda: standby.leads)
        figures["Failover after SIGKILL of the leader"] = f"{time.monotonic() - killed:.1f} s"
        _wait_for_full_reconcile(standby, fleet)
        figures["Writes by the new leader"] = f"{len(fleet.api.writes()) - writes}"
        figures["Peak memory of the new leader"] = f"{peak_rss_mib(standby.process.pid):.0f} MiB"
        count = fleet.add_unrelated_objects()
        wait_until_idle(standby.process.pid)
        figures[f"Peak memory after adding {count:,} unrelated objects"] = (
            f"{peak_rss_mib(standby.process.pid):.0f} MiB"
        )
    with OperatorProcess(fleet.kubeconfig) as restarted:
        _wait_for_full_reconcile(restarted, fleet)
        figures["Peak memory after a restart with those objects"] = (
            f"{peak_rss_mib(restarted.process.pid):.0f} MiB"
        )
    return figures


def _wait_for_last_reconcile(operator: OperatorProcess, interval: float = 5) -> None:
    """An operator that reads pods is never quite idle."""
    counts = [0.0]

    def has_stopped() -> bool:
        counts.append(operator.reconciles)
        return 0 < counts[-1] == counts[-2]

    wait_until("the reconciles to end", has_stopped, interval=interval)


def _serving(size: int) -> dict[str, str]:
    with metrics_pages() as pages, fleet_of(size) as fleet:
        with OperatorProcess(fleet.kubeconfig) as first:
            wait_until("every Deployment", fleet.has_every_deployment, timeout=3600, interval=2)
            progress("Giving each model a ready pod")
            fleet.add_ready_pods(pages.ip)
            wait_until("every model to be ready", fleet.is_all_ready, timeout=3600, interval=5)
            _wait_for_last_reconcile(first)
        writes = len(fleet.api.writes())
        with OperatorProcess(fleet.kubeconfig) as operator:
            pid = operator.process.pid
            _wait_for_last_reconcile(operator)
            progress("Resting")
            reconciles, reads, cpu = operator.reconciles, pages.reads, cpu_seconds(pid)
            time.sleep(_SERVING_SECONDS)
            share = (cpu_seconds(pid) - cpu) / _SERVING_SECONDS
            if pages.reads == reads:
                raise HackError("the operator read no pod's metrics")
            rest = f"in {_SERVING_SECONDS} s with no change"
            return {
                "CPU for a restart": f"{cpu:.1f} s",
                f"Metrics pages read {rest}": f"{pages.reads - reads:,}",
                "CPU meanwhile": f"{share:.1%} of one core",
                "Reconciles meanwhile": f"{operator.reconciles - reconciles:.0f}",
                "Writes since the restart": f"{len(fleet.api.writes()) - writes}",
                "Peak memory": f"{peak_rss_mib(pid):.0f} MiB",
                **_edits(fleet),
            }


def _waiting(size: int) -> dict[str, str]:
    with fleet_of(size) as fleet, waiting.scheduling(fleet):
        waiting.add_nodes(fleet)
        with OperatorProcess(fleet.kubeconfig) as operator:
            pid = operator.process.pid
            wait_until("every Deployment", fleet.has_every_deployment, timeout=3600, interval=2)
            deployed_cpu = cpu_seconds(pid)
            wait_until("every card to be taken", lambda: waiting.make_ready(fleet) == waiting.CARDS)
            # A model stalls only after it has waited for ten seconds.
            _wait_for_last_reconcile(operator, interval=15)
            holders = waiting.pods(fleet, have_nodes=True)
            figures = {
                "CPU until every model has its Deployment": f"{deployed_cpu:.1f} s",
                "CPU until every model has a card or waits": f"{cpu_seconds(pid):.1f} s",
                "Writes until then": f"{len(fleet.api.writes()):,}",
                "Pending pods": f"{len(waiting.pods(fleet, have_nodes=False))}",
            }
            progress("Resting, turns and edits")
            writes, cpu = len(fleet.api.writes()), cpu_seconds(pid)
            time.sleep(_REST_SECONDS)
            share = (cpu_seconds(pid) - cpu) / _REST_SECONDS
            rest = f"Writes in {_REST_SECONDS} s with no change"
            figures[rest] = f"{len(fleet.api.writes()) - writes}"
            figures["CPU meanwhile"] = f"{share:.1%} of one core"
            writes = len(fleet.api.writes())
            turns = [waiting.time_turn(fleet, holder) for holder in holders[:_TURNS]]
            _wait_for_last_reconcile(operator)
            figures["Time until a freed card is taken, s"] = median_and_range(turns, 2)
            figures["Writes for each turn"] = f"{(len(fleet.api.writes()) - writes) / _TURNS:.0f}"
            names = (each["metadata"]["labels"]["npuserve.io/model"] for each in holders[_TURNS:])
            # Each edit makes a pod, which the controllers and the scheduler handle on these cores.
            numbers = [int(name.removeprefix("model-")) for name in names]
            figures |= _edits(fleet, numbers, pause=0.5)
            return figures | {"Peak memory": f"{peak_rss_mib(pid):.0f} MiB"}


def _figures_table(subject: str, figures: dict[str, str]) -> list[str]:
    lines = (f"| {name} | {value} |" for name, value in figures.items())
    return [f"| With {subject} | Result |", "|---|---|", *lines]


def _sync(report: Report, first: int, *others: int) -> None:
    rows = [_plain_kopf(first)]
    with fleet_of(first) as fleet, OperatorProcess(fleet.kubeconfig) as operator:
        rows.append(_initial_sync("npuserve", fleet, operator.process.pid))
        figures = _steady_state(fleet, operator)
    report.table("steady-state", _figures_table(f"{first:,} models", figures))
    for size in others:
        with fleet_of(size) as fleet, OperatorProcess(fleet.kubeconfig) as operator:
            rows.append(_initial_sync("npuserve", fleet, operator.process.pid))
    header = "| Operator | Models | CPU, s | Peak MiB | Elapsed, s | Writes |"
    report.table("sync", [header, "|---|--:|--:|--:|--:|--:|", *rows])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", type=int, nargs="+", default=[1000, 10_000])
    parser.add_argument("--tables", nargs="*", choices=_TABLES, default=_TABLES)
    report = Report("fleet", parser)
    sizes = report.options.models
    if "sync" in report.options.tables:
        _sync(report, *sizes)
    if "serving" in report.options.tables:
        report.table("serving", _figures_table(f"{sizes[0]:,} ready models", _serving(sizes[0])))
    if "waiting" in report.options.tables:
        subject = f"{sizes[0]:,} models that want {waiting.CARDS} cards"
        report.table("waiting", _figures_table(subject, _waiting(sizes[0])))


if __name__ == "__main__":
    with reporting_errors():
        main()
