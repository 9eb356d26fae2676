"""`npuserve-runtime ray-serve`: a user's application, or a plain artifact, on Ray Serve."""

import functools
import importlib
import os
import sys
import threading
import time
from collections.abc import Callable
from typing import Any

from prometheus_client import CollectorRegistry, generate_latest

from npuserve_runtime.contract.config import ServingConfig
from npuserve_runtime.frameworks.faults import (
    WorkerFailures,
    application_failure,
    check_bundle,
    running_user_code,
)
from npuserve_runtime.frameworks.process import (
    DRAIN_SECONDS,
    Options,
    StopSignal,
    exit_on_sigterm,
    parse_options,
    start_monitor,
    worker_metrics,
)
from npuserve_runtime.frameworks.ray_serve.cluster import configure_ray, take_over_init
from npuserve_runtime.frameworks.ray_serve.demand import DemandWatch
from npuserve_runtime.frameworks.ray_serve.haproxy import HAProxy
from npuserve_runtime.metrics import ApplicationMetrics
from npuserve_runtime.top_folder import code_folder

_APPLICATION_NAME = "default"
_STATUS_INTERVAL_SECONDS = 5.0
# Ray replaces a broken replica by itself. Past this, status should say why it cannot.
_LONGEST_RECOVERY_SECONDS = 300.0


def main(arguments: list[str]) -> None:
    options = parse_options("ray-serve", arguments)
    config = ServingConfig.from_environment()
    exit_on_sigterm()
    configure_ray()
    proxy, ready = HAProxy(), threading.Event()
    metrics = _metrics_source(config, options, proxy)
    start_monitor(options, ready=ready.is_set, live=proxy.answers, metrics=metrics)

    import ray
    from ray import serve

    try:
        _deploy(config, options)
        _supervise(ready)
        proxy.drain(DRAIN_SECONDS)
        serve.shutdown()
    finally:
        ray.shutdown()


def _metrics_source(config: ServingConfig, options: Options, proxy: HAProxy) -> Callable[[], bytes]:
    if not config.application:
        return functools.partial(worker_metrics, options)
    registry = CollectorRegistry()
    proxy.report_to(ApplicationMetrics(config.model_name or _APPLICATION_NAME, registry))
    return functools.partial(generate_latest, registry)


def _deploy(config: ServingConfig, options: Options) -> None:
    import ray
    from ray import serve

    failures, demand = WorkerFailures(), DemandWatch(config.hardware)

    def after_init() -> None:
        exit_on_sigterm()  # Ray has just replaced the handler.
        demand.start()

    take_over_init(config.hardware, after_init)
    http_options: dict[str, object] = {"host": options.host, "port": options.http_port}
    if config.application:
        if config.batching.timeout:
            http_options["request_timeout_s"] = config.batching.timeout
        check_bundle(options.model_dir)
        with running_user_code(f"Cannot import {config.application}"):
            application = _import_application(config, options)
    else:
        from npuserve_runtime.frameworks.ray_serve.artifact import artifact_application

        application = artifact_application(options.model_dir, config)

    if not ray.is_initialized():
        ray.init()
    logging_config = {"enable_access_log": False}
    serve.start(http_options=http_options, logging_config=logging_config)
    try:
        serve.run(application, name=_APPLICATION_NAME, logging_config=logging_config)
    except Exception as error:
        failures.raise_if_any()
        log = _deployment_messages() or str(error)
        raise application_failure("Ray Serve cannot start the application", log) from error
    demand.finish()


def _import_application(config: ServingConfig, options: Options) -> Any:
    from ray.serve._private.api import call_user_app_builder_with_args_if_necessary

    # Ray's workers inherit both.
    folder = code_folder(options.model_dir, config.application)
    os.chdir(folder)
    sys.path.insert(0, str(folder))
    module, _, name = str(config.application).partition(":")
    target = functools.reduce(getattr, name.split("."), importlib.import_module(module))
    return call_user_app_builder_with_args_if_necessary(target, dict(config.parameters))


def _supervise(ready: threading.Event) -> None:
    """Keeps `ready` true to the application's state until SIGTERM."""
    from ray import serve

    stop = StopSignal()
    ready.set()
    last_running = time.monotonic()
    while not stop.wait(_STATUS_INTERVAL_SECONDS):
        if serve.status().applications[_APPLICATION_NAME].status == "RUNNING":
            ready.set()
            last_running = time.monotonic()
            continue
        ready.clear()
        if time.monotonic() - last_running > _LONGEST_RECOVERY_SECONDS:
            raise application_failure("The application stays unhealthy", _deployment_messages())
    ready.clear()


def _deployment_messages() -> str:
    """Where Ray keeps the exception of a replica's constructor or health check."""
    from ray import serve

    return "\n".join(
        deployment.message
        for application in serve.status().applications.values()
        for deployment in application.deployments.values()
        if deployment.status in ("DEPLOY_FAILED", "UNHEALTHY")
    )
