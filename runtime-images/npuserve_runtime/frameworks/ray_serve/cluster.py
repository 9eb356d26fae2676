"""The one-node Ray cluster inside the pod."""

import functools
import os
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any

from npuserve_runtime.contract.config import Hardware

# Ray's CPUs are only tokens for its scheduler; the container's limit does the limiting. With
# these, `num_cpus: 4` for each card fits on a small pod.
_LEAST_CPUS = 16
_CPUS_PER_CARD = 8
_SHARED_MEMORY_SHARE = 0.8
_MEMORY_LIMIT_SHARE = 0.3
_SMALLEST_OBJECT_STORE = 80 << 20

# The adapter reads its metrics from HAProxy and drains through it.
_REQUIRED_SETTINGS = {"RAY_SERVE_ENABLE_HA_PROXY": "1", "RAY_USAGE_STATS_ENABLED": "0"}
_DEFAULT_SETTINGS = {
    "RAY_SERVE_THROUGHPUT_OPTIMIZED": "1",
    # Keeps Ray's control plane on loopback, out of other pods' reach.
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    # The tuned path would keep a replica's exceptions out of the pod's log.
    "RAY_SERVE_LOG_TO_STDERR": "1",
    "RAY_SERVE_REQUEST_PATH_LOG_BUFFER_SIZE": "1",
    "RAY_COLOR_PREFIX": "0",
    # Ray would count each request a second time, for an endpoint that the pod does not expose.
    "RAY_SERVE_HAPROXY_METRICS_ENABLED": "0",
    # Kubernetes does the retrying and the waiting.
    "RAY_SERVE_MAX_PER_REPLICA_RETRY_COUNT": "1",
    "RAY_SERVE_DIRECT_INGRESS_MIN_DRAINING_PERIOD_S": "0",
    # A draining HAProxy fails this check, and must not be replaced meanwhile.
    "RAY_SERVE_PROXY_HEALTH_CHECK_PERIOD_S": "30",
    # On a busy node Ray takes a slow proxy for a dead one, and the start fails with it.
    "RAY_SERVE_PROXY_READY_CHECK_TIMEOUT_S": "120",
    "RAY_SERVE_PROXY_HEALTH_CHECK_TIMEOUT_S": "60",
    "RAY_SERVE_HAPROXY_STARTUP_TIMEOUT_S": "120",
    # Ray lowers its workers' priority, and they are what serves.
    "RAY_worker_niceness": "0",
    # Ray would start one idle worker for each CPU token.
    "RAY_enable_worker_prestart": "0",
    "RAY_prestart_worker_first_driver": "0",
    # With no limit set it measures the node, and would kill replicas for what other pods use.
    "RAY_memory_monitor_refresh_ms": "0",
}


def configure_ray() -> None:
    """Call before Ray is imported, which is when it reads its settings."""
    os.environ.update(_REQUIRED_SETTINGS)
    for name, value in _DEFAULT_SETTINGS.items():
        os.environ.setdefault(name, value)
    # Without this file Ray queries cloud metadata addresses, even with usage statistics off.
    bootstrap = Path.home() / "ray_bootstrap_config.yaml"
    if not bootstrap.exists():
        bootstrap.write_text("{}\n", encoding="utf-8")


def take_over_init(hardware: Hardware, after_init: Callable[[], None]) -> None:
    """Makes `ray.init` start the pod's cluster, whatever machine its caller was written for."""
    import ray

    start = ray.init

    @functools.wraps(start)
    def init(address: str | None = None, **asked: Any) -> Any:
        if ray.is_initialized():
            return start(address="local", ignore_reinit_error=True)
        context = start(address="local", **_init_arguments(asked, hardware))
        after_init()
        return context

    ray.init = init


def _init_arguments(asked: dict[str, Any], hardware: Hardware) -> dict[str, Any]:
    cpus = max(asked.get("num_cpus") or 0, _LEAST_CPUS, _CPUS_PER_CARD * hardware.count)
    arguments = asked | {"num_cpus": cpus, "include_dashboard": False}
    if not asked.get("object_store_memory"):
        arguments["object_store_memory"] = _object_store_bytes()
    if hardware.ray_resource == "GPU":
        arguments["num_gpus"] = hardware.count
    elif hardware.ray_resource:
        cards = {hardware.ray_resource: hardware.count}
        arguments["resources"] = (asked.get("resources") or {}) | cards
    return arguments


def _object_store_bytes() -> int:
    """Left alone, Ray sizes it by memory, and moves it to disk when /dev/shm is too small."""
    from ray._common.utils import get_system_memory

    room = min(
        shutil.disk_usage("/dev/shm").free * _SHARED_MEMORY_SHARE,
        get_system_memory() * _MEMORY_LIMIT_SHARE,
    )
    return max(int(room), _SMALLEST_OBJECT_STORE)
