"""The router beside a plain Service that leads to the same pods."""

import argparse
import contextlib
import json
import re
import tempfile
from collections import Counter, defaultdict
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from statistics import median, quantiles
from typing import Any

from benchmarks.in_cluster import enter_cluster, new_namespace
from benchmarks.report import Report, median_and_range
from benchmarks.router.callers import latencies, one_channel, six_connections
from hack.common import HackError, reporting_errors, run
from hack.tools import tool
from npuserve.render.names import direct_service_name
from tests.support.affine_models import upload_affine
from tests.support.cluster import Namespace, image
from tests.support.cluster_cards import CardPool
from tests.support.load import grpc_sender, http_sender, request_body
from tests.support.routed_models import LEAST_LOADED, ready_routers

_CARD_SECONDS = 0.05
_REPLICAS = 4
_RUN_SECONDS = 8
# Prints the CPU ticks and the resident pages of each process in a container.
_PROCESSES = "cat /proc/[0-9]*/stat"
_TICKS_PER_SECOND = 100
_PAGES_PER_MIB = 256
_ALONE = "The built-in server, behind the Service"


def _serve(namespace: Namespace, **spec: Any) -> dict[str, str]:
    """Returns the address of each way to the model's pods."""
    namespace.apply_model("m", upload_affine(namespace, 2), routing=LEAST_LOADED, **spec)
    namespace.wait_ready("m")
    namespace.wait_for("both routers", lambda: len(ready_routers(namespace)) == 2)
    services = {"Service": direct_service_name("m"), "Router": "m"}
    return {
        way: namespace.get("service", name)["spec"]["clusterIP"] for way, name in services.items()
    }


@contextlib.contextmanager
def _on_cards(cards: int) -> Iterator[dict[str, str]]:
    """Replicas that find no card run five times as slowly."""

    def taking(seconds: float) -> dict[str, object]:
        return {"backend": "simulated", "parameters": {"latency": f"{1000 * seconds:.0f}ms"}}

    pool = CardPool({"npu-1": 2, "npu-2": cards - 2}, {})
    with contextlib.ExitStack() as stack:
        stack.callback(pool.delete)
        pool.create()
        yield _serve(
            stack.enter_context(new_namespace()),
            replicas=_REPLICAS,
            accelerator={"type": pool.name},
            runtime=taking(_CARD_SECONDS),
            batching={"maxBatchSize": 1},
            fallbacks=[{"accelerator": {"type": "cpu"}, "runtime": taking(5 * _CARD_SECONDS)}],
        )


def _busy(runs: int) -> Iterator[str]:
    yield "| Callers | Service, % busy | Router, % busy | Ratio |\n|---|--:|--:|--:|"
    with _on_cards(_REPLICAS) as hosts:
        for title, callers in (
            ("One gRPC channel, 16 calls in flight", one_channel),
            ("Six kept-alive HTTP connections", six_connections),
        ):
            shares: dict[str, list[float]] = {way: [] for way in hosts}
            for way in [*hosts] * runs:
                answered = len(latencies(callers(hosts[way], "m"), _RUN_SECONDS))
                shares[way].append(100 * answered * _CARD_SECONDS / _RUN_SECONDS / _REPLICAS)
            cells = " | ".join(median_and_range(each, 1) for each in shares.values())
            yield f"| {title} | {cells} | {_ratio(shares):.2f} |"


def _slow_replica(runs: int) -> Iterator[str]:
    yield "| | Service | Router | Ratio |\n|---|--:|--:|--:|"
    with _on_cards(_REPLICAS - 1) as hosts:
        measured: dict[str, list[list[float]]] = {way: [] for way in hosts}
        for way in [*hosts] * runs:
            callers = six_connections(hosts[way], "m", keep_alive=False)
            measured[way].append(latencies(callers, _RUN_SECONDS))
    figures: dict[str, Any] = {
        "Requests a second": lambda times: len(times) / _RUN_SECONDS,
        "p50, ms": median,
        "p99, ms": lambda times: quantiles(times, n=100, method="inclusive")[98],
    }
    for title, figure in figures.items():
        values = {way: list(map(figure, each)) for way, each in measured.items()}
        cells = " | ".join(map(median_and_range, values.values()))
        yield f"| {title} | {cells} | {_ratio(values):.2f} |"


def _latency(hosts: dict[str, str], runs: int) -> Iterator[str]:
    yield "| One request at a time | Service, p50 ms | Router, p50 ms | Added, ms |"
    yield "|---|--:|--:|--:|"
    for title, port, sender in (
        ("HTTP", 8000, partial(http_sender, keep_alive=True)),
        ("gRPC", 8001, grpc_sender),
    ):
        p50: dict[str, list[float]] = {way: [] for way in hosts}
        for way in [*hosts] * runs:
            p50[way].append(median(latencies([sender(f"{hosts[way]}:{port}", "m")], 2)))
        cells = " | ".join(median_and_range(each, 2) for each in p50.values())
        yield f"| {title} | {cells} | {median(p50['Router']) - median(p50['Service']):.2f} |"


def _cost(namespace: Namespace, hosts: dict[str, str], runs: int, models: int) -> Iterator[str]:
    _add_models(namespace, models - 1)
    routers, servers = ready_routers(namespace), namespace.pods("m")
    rates: dict[str, list[float]] = defaultdict(list)
    for way in [*hosts] * runs:
        before = [_cpu_ticks(namespace, pods) for pods in (servers, routers)]
        scaled = _flood(hosts[way]) * _TICKS_PER_SECOND
        server, router = (
            _cpu_ticks(namespace, pods) - was
            for pods, was in zip((servers, routers), before, strict=True)
        )
        if way == "Service":
            rates[_ALONE].append(scaled / server.total())
        else:
            rates["The built-in server, behind the router"].append(scaled / server.total())
            rates["HAProxy"].append(scaled / router["haproxy"])
            rates["The routers' whole pods"].append(scaled / router.total())
    yield f"| With {models} models | Requests per CPU second | Ratio |\n|---|--:|--:|"
    for title, each in rates.items():
        yield f"| {title} | {median_and_range(each)} | {median(each) / median(rates[_ALONE]):.2f} |"


def _memory(namespace: Namespace) -> Iterator[str]:
    usage = [_processes(namespace, pod) for pod in ready_routers(namespace)]
    yield "| In one router, after that load | Resident MiB |\n|---|--:|"
    for title, name in ("HAProxy", "haproxy"), ("The process beside it", "python"):
        yield f"| {title} | {max(each[name][1] for each in usage):.0f} |"


def _add_models(namespace: Namespace, count: int) -> None:
    """Each has one real pod, which the routers check, with the smallest server at hand."""
    command = ["python", "-m", "http.server", "8000"]
    runtime = {"name": "custom", "image": image("operator"), "command": command}
    artifact = {"digest": namespace.model("m")["status"]["artifactDigest"]}
    spec = {"runtime": runtime, "artifact": artifact, "routing": LEAST_LOADED}
    spec["pod"] = {"resources": {"requests": {"cpu": "1m", "memory": "16Mi"}}}
    names, uri = [f"other-{number}" for number in range(count)], upload_affine(namespace, 2)
    namespace.apply(*(namespace.manifest(name, uri, **spec) for name in names))
    for name in names:
        namespace.wait_condition(name, "Ready", timeout=900)


def _flood(host: str) -> int:
    with tempfile.NamedTemporaryFile("w", suffix=".lua") as script:
        body = json.dumps(json.dumps(request_body()))
        Path(script.name).write_text(f'wrk.method = "POST"\nwrk.body = {body}\n')
        options = ("--threads=1", "--connections=64", f"--duration={_RUN_SECONDS}", "--timeout=60")
        output = run(
            tool("wrk"), *options, "-s", script.name, f"http://{host}:8000/v2/models/m/infer"
        )
    answered = re.search(r"(\d+) requests in", output)
    if not answered or "Non-2xx" in output or "Socket errors" in output:
        raise HackError(f"requests failed:\n{output}")
    return int(answered[1])


def _processes(namespace: Namespace, pod: dict[str, Any]) -> dict[str, tuple[int, float]]:
    """The CPU ticks and the resident MiB of each, by its name."""
    output = namespace.kubectl("exec", pod["metadata"]["name"], "--", "sh", "-c", _PROCESSES)
    usage: dict[str, tuple[int, float]] = {}
    for name, rest in re.findall(r"\((.*)\) (.*)", output):
        stat, (ticks, mib) = rest.split(), usage.get(name, (0, 0))
        ticks += int(stat[11]) + int(stat[12])
        usage[name] = ticks, mib + int(stat[21]) / _PAGES_PER_MIB
    return usage


def _cpu_ticks(namespace: Namespace, pods: list[dict[str, Any]]) -> Counter[str]:
    """By the name of the process."""
    ticks: Counter[str] = Counter()
    for pod in pods:
        ticks.update({name: used for name, (used, _) in _processes(namespace, pod).items()})
    return ticks


def _ratio(values: dict[str, list[float]]) -> float:
    return median(values["Router"]) / median(values["Service"])


def main() -> None:
    tables = ["busy", "slow", "latency", "cost"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tables", nargs="+", choices=tables, default=tables)
    parser.add_argument("--runs", type=int, default=5)
    parser.add_argument("--models", type=int, default=100)
    report = Report("router", parser)
    options = report.options
    enter_cluster(__package__)
    for name, lines in ("busy", _busy), ("slow", _slow_replica):
        if name in options.tables:
            report.table(name, lines(options.runs))
    if {"latency", "cost"}.intersection(options.tables):
        with new_namespace() as namespace:
            hosts = _serve(namespace)
            if "latency" in options.tables:
                report.table("latency", _latency(hosts, options.runs))
            if "cost" in options.tables:
                report.table("cost", _cost(namespace, hosts, options.runs, options.models))
                report.table("memory", _memory(namespace))


if __name__ == "__main__":
    with reporting_errors():
        main()
