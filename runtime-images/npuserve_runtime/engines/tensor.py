"""Serves a model of tensors: its instances behind a batcher, and its handler around them."""

from collections.abc import Sequence

from npuserve_runtime.batching.batcher import Batcher, max_queue_bytes
from npuserve_runtime.batching.turns import seats_for
from npuserve_runtime.contract.config import ServingConfig
from npuserve_runtime.contract.failure import Failure
from npuserve_runtime.engines.base import ModelInfo, Route, diagnose
from npuserve_runtime.engines.handler_route import HandlerRoutes
from npuserve_runtime.engines.steps import BATCHES_UNDER_WAY
from npuserve_runtime.models.loaded import LoadedModel
from npuserve_runtime.threads import close_in_thread


class TensorEngine(Batcher):
    def __init__(self, model: LoadedModel, config: ServingConfig) -> None:
        runs = [instance.run for instance in model.instances]
        super().__init__(
            runs, model.policy, max_queue_bytes(config), model.allocate, seats_for(model)
        )
        self._model = model
        self.models: Sequence[LoadedModel] = (model,)
        self._handler = None
        if model.processing:
            under_way = BATCHES_UNDER_WAY * model.rows_at_once
            self._handler = HandlerRoutes(
                model.processing, self, max_queue_bytes(config), under_way
            )
        self.routes: Sequence[Route] = self._handler.routes if self._handler else []
        self.info = ModelInfo(
            name=model.name,
            version=model.version,
            platform=model.platform,
            backend=model.triton_config.backend,
            signature=model.signature,
            policy=model.policy,
            instance_count=len(runs),
            placement=f"{config.hardware.type} ({model.triton_config.backend})",
            notes=model.notes,
            triton_config=model.triton_config,
        )

    def fault(self) -> Failure | None:
        model = self._model
        return diagnose(
            model.name,
            workers_healthy=model.healthy,
            longest_call=self.longest_running_call,
            hang_timeout=model.hang_timeout,
        ) or (self._handler.fault(model.name) if self._handler else None)

    async def close(self) -> None:
        await super().close()
        if self._handler:
            self._handler.close()
        await close_in_thread(self._model.close)
