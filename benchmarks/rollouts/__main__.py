"""How many requests the other runtimes lose in updates, rollbacks and moves."""

import argparse
import contextlib
import secrets
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from benchmarks.in_cluster import enter_cluster, new_namespace
from benchmarks.rollouts import scenarios
from benchmarks.rollouts.scenarios import Subject
from hack.cluster import release
from hack.cluster.layout import RELEASE
from hack.common import progress, reporting_errors
from tests.support.cluster import kubectl
from tests.support.cluster_cards import CardPool
from tests.support.load import steady_load

_RUNTIMES = ["triton", "ray-serve", "bentoml"]
# Between one client's requests. The three runtimes share the machine.
_PAUSE = 0.1


def _drain(_: list[Subject]) -> None:
    try:
        kubectl("drain", "npu-1", "--pod-selector=npuserve.io/model=m", "--delete-emptydir-data")
    finally:
        kubectl("uncordon", "npu-1")


def _helm_upgrade(_: list[Subject]) -> None:
    """It replaces the operator's pod."""
    mark = f"--set-string=operator.podAnnotations.run={secrets.token_hex(3)}"
    release.helm("upgrade", RELEASE, str(release.CHART), "--reuse-values", mark, "--wait")


def _each(run: Callable[[Subject], None], subjects: list[Subject]) -> None:
    with ThreadPoolExecutor() as threads:
        list(threads.map(run, subjects))


_RUNS: dict[str, Callable[[list[Subject]], None]] = {
    "A node drain": _drain,
    "An update with a spare card": partial(_each, scenarios.with_a_spare_card),
    "An update with every card busy": partial(_each, scenarios.with_every_card_busy),
    "A rollback from a model that will not load": partial(_each, scenarios.that_will_not_load),
    "A rollback from one that fails its checks": partial(_each, scenarios.that_fails_its_checks),
    "A move to a fallback and back": partial(_each, scenarios.to_a_fallback_and_back),
    "`helm upgrade`": _helm_upgrade,
}


def _measure(run: Callable[[list[Subject]], None], subjects: list[Subject]) -> list[str]:
    with contextlib.ExitStack() as stack:
        loads = [
            stack.enter_context(
                steady_load(each.namespace, "m", grpc=each.runtime == "triton", pause=_PAUSE)
            )
            for each in subjects
        ]
        run(subjects)
        _each(Subject.settle, subjects)
    for subject, load in zip(subjects, loads, strict=True):
        for failure in load.failures[:5]:
            progress(f"{subject.runtime}: {failure}")
    return [f"{len(x.failures)} of {x.answers.total() + len(x.failures):,}" for x in loads]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runtimes", nargs="+", choices=_RUNTIMES, default=_RUNTIMES)
    runtimes = parser.parse_args().runtimes
    enter_cluster(__package__, runtimes)
    rows = [["Failed requests", *runtimes], ["---"] * (1 + len(runtimes))]
    with contextlib.ExitStack() as stack:
        subjects = []
        for runtime in runtimes:
            pool = CardPool(scenarios.CARDS, {})
            stack.callback(pool.delete)
            pool.create()
            subjects.append(Subject(runtime, stack.enter_context(new_namespace()), pool))
        _each(Subject.start, subjects)
        for title, run in _RUNS.items():
            progress(title)
            rows.append([title, *_measure(run, subjects)])
    print(*(f"| {' | '.join(row)} |" for row in rows), sep="\n")


if __name__ == "__main__":
    with reporting_errors():
        main()
