"""`npuserve-runtime triton-prepare ARTIFACT REPOSITORY`: lays out what Triton will serve."""

import argparse
from pathlib import Path

from npuserve_runtime.contract.config import ServingConfig


def main(arguments: list[str]) -> None:
    parser = argparse.ArgumentParser(prog="npuserve-runtime triton-prepare")
    parser.add_argument("artifact", type=Path)
    parser.add_argument("repository", type=Path)
    parsed = parser.parse_args(arguments)

    from npuserve_runtime.frameworks.triton.repository import prepare_repository

    settings = ServingConfig.from_environment()
    prepare_repository(parsed.artifact.resolve(), parsed.repository, settings)
