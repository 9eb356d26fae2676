"""The local provider from outside: what the host sees while it runs, and after it has gone."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from hack.cluster.local.node import PAUSE_IMAGE
from hack.common import run, succeeds, wait_until
from hack.tools import tool
from tests.support.cluster_checkout import copy_checkout

KUBELET_SETTINGS = ("vm/overcommit_memory", "kernel/panic", "kernel/panic_on_oops")


@pytest.fixture
def checkout(tmp_path):
    folder = copy_checkout(tmp_path / "a folder's name")
    yield folder
    cluster(folder, "down")


def cluster(checkout, command):
    environment = os.environ | {"PROVIDER": "local"}
    run(sys.executable, "-m", "hack.cluster", command, cwd=checkout, env=environment)


def host_state():
    return {
        "links": sorted(Path("/sys/class/net").iterdir()),
        "mounts": Path("/proc/self/mounts").read_text(),
        "settings": [Path("/proc/sys", name).read_text() for name in KUBELET_SETTINGS],
    }


def processes_in(cgroup_name):
    found = []
    for process in Path("/proc").glob("[0-9]*"):
        try:
            if cgroup_name in (process / "cgroup").read_text():
                found.append(int(process.name))
        except OSError:
            continue
    return found


def cgroups_named(name):
    return [folder for folder, _, _ in os.walk("/sys/fs/cgroup") if name in folder]


def listening_addresses(pids):
    sockets = run(tool("ss"), "--listening", "--tcp", "--udp", "-Hnp").splitlines()
    return [line.split()[4] for line in sockets if any(f"pid={pid}," in line for pid in pids)]


@pytest.mark.alone
def test_the_host_sees_two_loopback_ports_and_nothing_is_left_after_a_crash(checkout):
    before, state = host_state(), checkout / ".cluster"
    cluster(checkout, "start")

    # Plain kubectl, from the host's network.
    kubectl = (tool("kubectl"), f"--kubeconfig={state / 'kubeconfig'}")
    wait_until("a pod", lambda: succeeds(*kubectl, "run", "sleeper", f"--image={PAUSE_IMAGE}"))
    run(*kubectl, "wait", "--for=condition=Ready", "pod/sleeper", "--timeout=4m")
    assert run(*kubectl, "exec", "sleeper", "--", "/busybox", "hostname") == "sleeper\n"
    nodes = run(*kubectl, "get", "nodes", "--output=name").split()
    assert nodes == ["node/cpu-1", "node/npu-1", "node/npu-2"]
    assert "default" not in run(state / "run", tool("ip"), "route")

    name = json.loads((state / "kubeconfig").read_text())["current-context"]
    members = processes_in(name)
    assert len(members) > 15
    assert [address.split(":")[0] for address in listening_addresses(members)] == ["127.0.0.1"] * 2
    assert host_state() == before
    assert state.stat().st_mode & 0o077 == 0
    first_access = json.loads((state / "access.json").read_text())

    os.kill(int((state / "pids" / "init").read_text()), signal.SIGKILL)
    wait_until("the cluster to die", lambda: not processes_in(name))
    refusal = subprocess.run([state / "run", "true"], capture_output=True, text=True)
    assert "make cluster-up" in refusal.stderr
    assert cgroups_named(name)

    cluster(checkout, "start")
    assert (
        json.loads((state / "access.json").read_text())["secret_key"] != first_access["secret_key"]
    )

    # Even its record is lost this time.
    run("mv", state, checkout / "lost")
    assert processes_in(name)
    cluster(checkout, "down")
    wait_until("the last processes to be reaped", lambda: not processes_in(name), timeout=30)
    assert not cgroups_named(name)
    assert host_state() == before
    assert not state.exists()
