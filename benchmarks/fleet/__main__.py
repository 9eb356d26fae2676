"""What the operator costs with many models, beside a plain kopf operator."""

import argparse
import os
import random
import statistics
import subprocess
import sys
import time
from pathlib import Path

from benchmarks.fleet.fleet import Fleet, fleet_of
from benchmarks.usage import cpu_seconds, peak_mib, wait_until_quiet
from hack.common import progress, reporting_errors, wait_until
from tests.support.api_server import write_kubeconfig
from tests.support.operator_process import OperatorProcess

_EDITS = 300
_REST_SECONDS = 30


def _settle(title: str, fleet: Fleet, pid: int) -> str:
    started = time.monotonic()
    wait_until("every Deployment", fleet.has_settled, timeout=3600, interval=2)
    wait_until_quiet(pid)
    return (
        f"| {title} | {len(fleet.models):,} | {cpu_seconds(pid):.1f} | {peak_mib(pid):.0f}"
        f" | {time.monotonic() - started:.0f} | {len(fleet.api.writes()):,} |"
    )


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
        login = write_kubeconfig(api.folder / "peer", api.url, api.operator_token(), api.authority)
        handlers = Path(__file__).with_name("plain_kopf.py")
        command = [sys.executable, "-m", "kopf", "run", "--standalone", "-A", "-q", str(handlers)]
        with subprocess.Popen(command, env=os.environ | {"KUBECONFIG": str(login)}) as peer:
            try:
                return _settle("Plain kopf", fleet, peer.pid)
            finally:
                peer.kill()


def _wait_for_a_pass(operator: OperatorProcess, fleet: Fleet) -> None:
    wait_until("a pass", lambda: operator.reconciles >= len(fleet.models), interval=3)
    wait_until_quiet(operator.process.pid)


def _daily_life(fleet: Fleet, operator: OperatorProcess) -> dict[str, str]:
    progress("At rest, edits, a takeover and foreign objects")
    found, writes = {}, len(fleet.api.writes())
    time.sleep(_REST_SECONDS)
    found[f"Writes in {_REST_SECONDS} s at rest"] = f"{len(fleet.api.writes()) - writes}"

    chosen = random.Random(0).choices(range(len(fleet.models)), k=_EDITS)
    cuts = statistics.quantiles(map(fleet.time_edit, chosen), n=100, method="inclusive")
    found["An edit reaches its Deployment"] = (
        f"p50 {cuts[49] * 1000:.0f} ms, p99 {cuts[98] * 1000:.0f} ms"
    )

    wait_until_quiet(operator.process.pid)
    writes = len(fleet.api.writes())
    with OperatorProcess(fleet.kubeconfig) as standby:
        wait_until("the standby", lambda: standby.get("/readyz"))
        operator.process.kill()
        killed = time.monotonic()
        wait_until("the takeover", lambda: standby.leads)
        found["A standby leads, after SIGKILL"] = f"{time.monotonic() - killed:.1f} s"
        _wait_for_a_pass(standby, fleet)
        found["Writes by the new leader"] = f"{len(fleet.api.writes()) - writes}"
        found["Its peak memory"] = f"{peak_mib(standby.process.pid):.0f} MiB"
        count = fleet.add_foreign_objects()
        wait_until_quiet(standby.process.pid)
        found[f"After {count:,} foreign objects came"] = f"{peak_mib(standby.process.pid):.0f} MiB"
    with OperatorProcess(fleet.kubeconfig) as restarted:
        _wait_for_a_pass(restarted, fleet)
        found["After a restart among them"] = f"{peak_mib(restarted.process.pid):.0f} MiB"
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", type=int, nargs="+", default=[1000, 10_000])
    first, *others = parser.parse_args().models
    print("| Operator | Models | CPU s | Peak MiB | Wall s | Writes |\n|---|--:|--:|--:|--:|--:|")
    print(_plain_kopf(first), flush=True)
    with fleet_of(first) as fleet, OperatorProcess(fleet.kubeconfig) as operator:
        print(_settle("npuserve", fleet, operator.process.pid), flush=True)
        found = _daily_life(fleet, operator)
    for size in others:
        with fleet_of(size) as fleet, OperatorProcess(fleet.kubeconfig) as operator:
            print(_settle("npuserve", fleet, operator.process.pid), flush=True)
    print(f"\n| With {first:,} models | |\n|---|---|")
    print(*(f"| {name} | {value} |" for name, value in found.items()), sep="\n")


if __name__ == "__main__":
    with reporting_errors():
        main()
