"""Runs the commands of a page of the manual, as they are printed."""

import os
import re
import subprocess
import sys
from pathlib import Path

from hack.common import ROOT
from tests.support.cluster import kubectl


def run_page(page, namespace, folder, **variables):
    """Its `sh` blocks, in `folder`, which stands for the repository's root. Returns stdout."""
    (folder / "examples").symlink_to(ROOT / "examples")
    kubeconfig = folder / "kubeconfig"
    kubeconfig.write_text(kubectl("config", "view", "--raw", "--flatten"))
    switch = ("config", "set-context", "--current", f"--namespace={namespace.name}")
    kubectl(f"--kubeconfig={kubeconfig}", *switch)
    env = {
        "BUCKET": namespace.name,
        "KUBECONFIG": str(kubeconfig),
        "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}",
    }
    blocks = re.findall(r"```sh\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)
    result = subprocess.run(
        ["bash", "-e", "-c", "".join(blocks)],
        cwd=folder,
        env=os.environ | env | variables,
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout
