"""The artifacts that the examples' export.py write, for the demo, the tests and the benchmarks."""

import hashlib
import os
import sys
from pathlib import Path

from hack.common import CACHE, ROOT, host_network, locked, progress, run


def example_artifact(name: str) -> Path:
    """The published weights and the example's code. The folder is shared: do not change it."""
    example = ROOT / "examples" / name
    sources = b"".join(file.read_bytes() for file in sorted(example.glob("*.py")))
    folder = CACHE / name / hashlib.sha256(sources).hexdigest()[:12]
    with locked(name), host_network():
        if not folder.exists():
            progress(f"Downloading the model of examples/{name} and preparing it")
            hub = {"HF_HUB_CACHE": str(CACHE / "huggingface"), "HF_HUB_DISABLE_TELEMETRY": "1"}
            draft = folder.with_name("draft")
            run(sys.executable, example / "export.py", draft, env=hub | dict(os.environ))
            draft.rename(folder)
    return folder
