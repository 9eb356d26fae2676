"""A pool's server and its fetcher, both on the server's core."""

import contextlib
import shutil
from collections.abc import Iterator, Mapping
from pathlib import Path

import requests

from benchmarks.server.processes import on_server_core
from benchmarks.usage import cpu_seconds, rss_mib
from hack.common import HackError, wait_until
from npuserve.api.base import Json
from tests.support.pool import Pool, running_pool

CPU: Json = {"type": "cpu"}
CARD: Json = {"type": "simulated-npu"}


class RunningPool:
    def __init__(self, pool: Pool) -> None:
        self._pool = pool
        self._pids: list[int] = [pool.process.pid, pool.fetcher.pid]
        self.ports: dict[str, int] = {name: each.port for name, each in pool.members.items()}

    def mib(self) -> float:
        return sum(map(rss_mib, self._pids))

    def cpu_seconds(self) -> float:
        return sum(map(cpu_seconds, self._pids))

    def total(self, metric: str) -> float:
        """Over all members. Parsing the whole page would take the callers' core for a second."""
        lines = requests.get(self._pool.metrics_url, timeout=30).text.splitlines()
        values = [float(line.split()[-1]) for line in lines if line.startswith(f"{metric}{{")]
        if not values:
            raise HackError(f"the pool has no metric {metric}")
        return sum(values)


@contextlib.contextmanager
def pool_of(
    artifacts: Mapping[str, Path], member: Json, *, first_port: int = 9000, **spec: Json
) -> Iterator[RunningPool]:
    """`member` is the spec of each member."""
    with contextlib.ExitStack() as stack:
        with on_server_core():
            pool = stack.enter_context(running_pool(start=False, **spec))
            for number, (name, folder) in enumerate(artifacts.items()):
                artifact = shutil.copytree(folder, pool.folder / "claim" / name)
                pool.propose(name, artifact, write=False, **member)
                pool.members[name].port = first_port + 3 * number
            pool.write_table()
            pool.start()
        wait_until("the pool to be ready", lambda: pool.is_ready, timeout=120, interval=0.05)
        yield RunningPool(pool)
