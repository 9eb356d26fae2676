"""One compiled model behind a batcher, to which an engine adds its routes."""

from collections.abc import Sequence

from npuserve_runtime.batching.batcher import Batcher, max_queue_bytes
from npuserve_runtime.batching.turns import seats_for
from npuserve_runtime.contract.config import ServingConfig
from npuserve_runtime.contract.failure import Failure
from npuserve_runtime.engines.base import ModelInfo, Route, diagnose
from npuserve_runtime.models.loaded import LoadedModel
from npuserve_runtime.threads import close_in_thread


class BatchedModel(Batcher):
    def __init__(self, model: LoadedModel, config: ServingConfig) -> None:
        runs = [instance.run for instance in model.instances]
        super().__init__(
            runs, model.policy, max_queue_bytes(config), model.allocate, seats_for(model)
        )
        self._model = model
        self.models: Sequence[LoadedModel] = (model,)
        self.routes: Sequence[Route] = []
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
        )

    async def close(self) -> None:
        await super().close()
        self._close_steps()
        await close_in_thread(self._model.close)

    def _close_steps(self) -> None:
        """Ends the threads around the model, after its last batch."""
