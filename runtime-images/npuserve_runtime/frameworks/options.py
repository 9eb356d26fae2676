"""The command line of the Ray Serve and BentoML wrappers. A pod uses the defaults."""

import argparse
from dataclasses import dataclass
from pathlib import Path

from npuserve_runtime.contract import layout

# Leaves time to shut the framework down within the pod's grace period.
DRAIN_SECONDS = 40.0


@dataclass(frozen=True)
class Options:
    model_dir: Path
    host: str
    http_port: int
    metrics_port: int


def parse_options(command: str, arguments: list[str]) -> Options:
    parser = argparse.ArgumentParser(prog=f"npuserve-runtime {command}")
    parser.add_argument("model_dir", nargs="?", type=Path, default=Path(layout.MODEL_DIR))
    parser.add_argument("--host", default="0.0.0.0")
    parser.add_argument("--http-port", type=int, default=layout.HTTP_PORT)
    parser.add_argument("--metrics-port", type=int, default=layout.METRICS_PORT)
    parsed = parser.parse_args(arguments)
    return Options(parsed.model_dir.resolve(), parsed.host, parsed.http_port, parsed.metrics_port)
