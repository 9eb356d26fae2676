"""The sidecar and the router beside the bare engine, and prefix routing beside its peers."""

import argparse
import sys
from pathlib import Path

from benchmarks.language_models import conversations, overhead
from benchmarks.report import Report
from benchmarks.server.processes import isolate
from hack.common import CACHE, reporting_errors, run
from hack.tools import tool
from tests.support.chat_model import chat_model

_VLLM_ROUTER = "vllm-router==0.1.17"


def _vllm_router() -> Path:
    prefix, uv = CACHE / "benchmarks/vllm-router", Path(sys.executable).with_name("uv")
    run(uv, "venv", "--allow-existing", "--python", sys.executable, prefix)
    run(uv, "pip", "install", "--no-config", "--python", prefix, _VLLM_ROUTER)
    return prefix / "bin/vllm-router"


def main() -> None:
    tables = ["overhead", "conversations"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tables", nargs="+", choices=tables, default=tables)
    parser.add_argument("--rounds", type=int, default=12)
    parser.add_argument("--conversations", type=int, default=120)
    parser.add_argument("--seed", type=int, default=1)
    report = Report("language-models", parser)
    options = report.options
    tool("haproxy")
    engine, model, peer = Path(tool("llama-server")), chat_model(), _vllm_router()
    isolate()
    if "overhead" in options.tables:
        report.table("overhead", overhead.table(engine, model, options.rounds))
    if "conversations" in options.tables:
        lines = conversations.table(peer, options.conversations, options.seed)
        report.table("conversations", lines)


if __name__ == "__main__":
    with reporting_errors():
        main()
