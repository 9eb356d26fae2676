"""Serves a model of tensors: its instances behind a batcher, and its handler around them."""

from npuserve_runtime.batching.batcher import max_queue_bytes
from npuserve_runtime.contract.config import ServingConfig
from npuserve_runtime.contract.failure import Failure
from npuserve_runtime.engines.batched import BatchedModel
from npuserve_runtime.engines.handler_route import HandlerRoutes
from npuserve_runtime.engines.steps import BATCHES_UNDER_WAY
from npuserve_runtime.models.loaded import LoadedModel


class TensorEngine(BatchedModel):
    def __init__(self, model: LoadedModel, config: ServingConfig) -> None:
        super().__init__(model, config)
        self._handler = None
        if model.processing:
            under_way = BATCHES_UNDER_WAY * model.rows_at_once
            self._handler = HandlerRoutes(
                model.processing, self, max_queue_bytes(config), under_way
            )
            self.routes = self._handler.routes

    def fault(self) -> Failure | None:
        return super().fault() or (self._handler.fault(self.info.name) if self._handler else None)

    def _close_steps(self) -> None:
        if self._handler:
            self._handler.close()
