"""`npuserve-runtime bentoml`: a user's service, a built Bento or a plain artifact, on BentoML."""

import functools
import os
import re
from collections.abc import Callable
from importlib import metadata

from prometheus_client import CollectorRegistry, generate_latest
from prometheus_client.multiprocess import MultiProcessCollector

from npuserve_runtime.contract.config import ServingConfig
from npuserve_runtime.contract.failure import Failure, Reason
from npuserve_runtime.frameworks.faults import WorkerFailures
from npuserve_runtime.frameworks.process import (
    Options,
    StopSignal,
    ask_server,
    exit_on_sigterm,
    parse_options,
    start_monitor,
    worker_metrics,
)

_OLDEST_VERSION = (1, 4, 40)
_FIRST_UNKNOWN_VERSION = (1, 5)


def main(arguments: list[str]) -> None:
    options = parse_options("bentoml", arguments)
    config = ServingConfig.from_environment()
    exit_on_sigterm()
    _check_version()
    os.environ["BENTOML_DO_NOT_TRACK"] = "True"

    # Only now, so that BentoML never sees another value.
    from npuserve_runtime.frameworks.bentoml.processes import Workers
    from npuserve_runtime.frameworks.bentoml.target import load_target

    failures = WorkerFailures()
    target = load_target(options.model_dir, config)
    workers = Workers(target, options)
    try:
        stop = StopSignal()

        def probe(name: str) -> int | None:
            return ask_server(options, f"{target.path_prefix}/{name}")[0]

        start_monitor(
            options,
            ready=lambda: not stop.received and probe("readyz") == 200,
            # A worker that is too busy to answer is still alive.
            live=lambda: probe("livez") in (200, None),
            metrics=_metrics_source(options, workers.metrics_folder, target.is_plain_artifact),
        )
        while not stop.wait(0.5):
            ended = workers.ended()
            failures.raise_if_any()
            if ended:
                raise ended
        workers.drain()
    finally:
        workers.stop()


def _check_version() -> None:
    """We reach into BentoML's private modules, and a base image or a bundle may bring its own."""
    version = metadata.version("bentoml")
    release = tuple(map(int, re.findall(r"\d+", version)[:3]))
    if not _OLDEST_VERSION <= release < _FIRST_UNKNOWN_VERSION:
        raise Failure(
            Reason.APPLICATION_FAILED,
            f"BentoML {version} is installed, and the bentoml runtime needs 1.4.40 or a later 1.4. "
            "Leave BentoML out of the bundled packages, or use the custom runtime.",
        )


def _metrics_source(options: Options, folder: str, plain_artifact: bool) -> Callable[[], bytes]:
    if plain_artifact:
        return functools.partial(worker_metrics, options)
    registry = CollectorRegistry()
    MultiProcessCollector(registry, folder)  # type: ignore[no-untyped-call]
    return functools.partial(generate_latest, registry)
