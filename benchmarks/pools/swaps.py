"""Calls more models in turn than stay loaded, so that every request costs an unload and a load."""

import itertools
import time
from collections.abc import Awaitable, Callable, Iterator, Sequence
from statistics import median

import uvloop

from benchmarks.pools.callers import Client
from benchmarks.pools.models import Model
from benchmarks.pools.pool import CPU, RunningPool, pool_of
from benchmarks.pools.skewed import MEMBER
from benchmarks.pools.triton import RunningTriton, triton_of

_CAPACITY = 10
# Each model's first requests make its metrics and its connection, which are kept.
_WARM_UP_PASSES = 3


def compare_swaps(models: Sequence[Model], swaps: int) -> Iterator[str]:
    yield (
        "| Server | Loads | Unloads | Swap and answer, ms | MiB before | MiB halfway | MiB after"
        " | Growth, MiB |"
    )
    yield "|---|--:|--:|--:|--:|--:|--:|--:|"
    artifacts = {model.name: model.folder for model in models}
    with pool_of(artifacts, MEMBER, accelerator=CPU, capacity={"models": _CAPACITY}) as pool:

        def counted() -> tuple[float, float]:
            loads = pool.total("npuserve_pool_member_loads_total")
            return loads, pool.total("npuserve_pool_unloads_total")

        yield uvloop.run(_row("npuserve", pool, Client.infer, counted, models, swaps))

    with triton_of(models) as triton:

        async def load_and_infer(client: Client, model: Model) -> None:
            await triton.load(client, model, _CAPACITY)
            await client.infer(model)

        def told() -> tuple[float, float]:
            return triton.loads, triton.unloads

        yield uvloop.run(_row("Triton", triton, load_and_infer, told, models, swaps))


async def _row(
    title: str,
    server: RunningPool | RunningTriton,
    call: Callable[[Client, Model], Awaitable[None]],
    count: Callable[[], tuple[float, float]],
    models: Sequence[Model],
    swaps: int,
) -> str:
    in_turn = itertools.cycle(models)

    async def time_calls(client: Client, calls: int) -> list[float]:
        times = []
        for model in itertools.islice(in_turn, calls):
            began = time.monotonic()
            await call(client, model)
            times.append(time.monotonic() - began)
        return times

    with Client(server.ports) as client:
        await time_calls(client, _WARM_UP_PASSES * len(models))
        before = count()
        mibs, times = [server.mib()], []
        for _ in range(2):
            times += await time_calls(client, swaps // 2)
            mibs.append(server.mib())
    loads, unloads = (end - start for start, end in zip(before, count(), strict=True))
    memory = " | ".join(f"{each:.1f}" for each in mibs)
    return (
        f"| {title} | {loads:,.0f} | {unloads:,.0f} | {median(times) * 1e3:.1f} | {memory}"
        f" | {mibs[-1] - mibs[0]:.1f} |"
    )
