"""A BentoML service whose batchable methods report the batch that they saw."""

import asyncio
from typing import Any

import numpy as np

import bentoml


@bentoml.service
class Inner:
    @bentoml.api(batchable=True)
    def add(self, features: dict[str, Any]) -> dict[str, Any]:
        total = features["a"] + features["b"]
        return {"sum": total, "details": {"batch": [len(total)] * len(total)}}


@bentoml.service
class Methods:
    inner = bentoml.depends(Inner)

    @bentoml.api
    async def add(self, a: list[int], b: list[int]) -> dict[str, Any]:
        answer = await self.inner.to_async.add({"a": np.array(a), "b": np.array(b)})
        return {"sum": answer["sum"].tolist(), "batch": answer["details"]["batch"]}

    @bentoml.api(batchable=True, max_batch_size=100)
    def double(self, values: list[int]) -> dict[str, Any]:
        return {"doubled": [2 * value for value in values], "batch": [len(values)] * len(values)}

    @bentoml.api
    def arguments(self) -> dict[str, str]:
        return vars(bentoml.use_arguments())

    @bentoml.api
    def refuse(self) -> None:
        raise bentoml.exceptions.ServiceUnavailable("sold out")

    @bentoml.api(batchable=True)
    async def cancelled(self, values: list[int]) -> list[int]:
        raise asyncio.CancelledError

    @bentoml.api(batchable=True)
    def negate(self, values: np.ndarray) -> np.ndarray:
        return -values

    @bentoml.api(batchable=True)
    def lose_a_row(self, values: list[int]) -> list[int]:
        return values[1:]

    @bentoml.api(batchable=True)
    async def wait(self, seconds: list[float]) -> list[float]:
        await asyncio.sleep(max(seconds))
        return seconds
