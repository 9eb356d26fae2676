"""The models of one server, and what both protocols share."""

import logging
from collections.abc import Sequence
from pathlib import Path

from npuserve_runtime.batching.batcher import DEFAULT_MAX_QUEUE_BYTES
from npuserve_runtime.contract.config import ServingConfig
from npuserve_runtime.contract.failure import Failure
from npuserve_runtime.contract.reasons import Reason
from npuserve_runtime.engines.loader import load_artifact
from npuserve_runtime.models.loaded import LoadedModel
from npuserve_runtime.protocol.errors import NotFound, Unavailable, quote
from npuserve_runtime.protocol.json_data import Json
from npuserve_runtime.server.core import descriptions
from npuserve_runtime.server.core.api_key import ApiKey
from npuserve_runtime.server.core.bodies import BodyReader
from npuserve_runtime.server.core.disconnects import DepartureWatch
from npuserve_runtime.server.core.model import ServedModel

_log = logging.getLogger(__name__)

NO_MODEL_CONTROL = "explicit model load / unload is not allowed; change the InferenceModel instead"


class InferenceService:
    """It may be built and loaded in any thread, and then belongs to one event loop."""

    def __init__(self, config: ServingConfig) -> None:
        self._config = config
        self._max_held_bytes = max(DEFAULT_MAX_QUEUE_BYTES, 4 * config.max_request_bytes)
        self._api_key = ApiKey()
        self._by_name: dict[tuple[str, str], ServedModel] = {}
        self._draining = False
        self.models: Sequence[ServedModel] = ()
        self.bodies = BodyReader(config.max_request_bytes, self._max_held_bytes)
        self.departures = DepartureWatch()
        self.authorize = self._api_key.authorize

    def load(self, path: Path) -> None:
        """Loads and warms every model of an artifact. Blocks, and raises Failure."""
        try:
            models = load_artifact(path, self._config)
            for model in models:
                model.warm_up()
        except Failure:
            raise
        except (Exception, SystemExit) as error:
            _log.exception("the model failed to load")
            raise Failure(Reason.MODEL_LOAD_FAILED, f"{type(error).__name__}: {error}") from error
        self.serve(models)

    def serve(self, loaded: Sequence[LoadedModel]) -> None:
        """Takes warm models, with the versions of each in ascending order."""
        models = [ServedModel(model, self._max_held_bytes) for model in loaded]
        self._by_name = {
            (model.loaded.name, version): model
            for model in models
            for version in (model.loaded.version, "")
        }
        self.models = models

    @property
    def live(self) -> bool:
        return all(model.live for model in self.models)

    @property
    def ready(self) -> bool:
        return bool(self.models) and self.live and not self._draining

    def drain(self) -> None:
        """Stops being ready. Requests are still answered, and no longer wait for batch-mates."""
        self._draining = True
        for model in self.models:
            model.batcher.stop_delaying()

    async def close(self) -> None:
        self.drain()
        for model in self.models:
            await model.close()

    def find(self, name: str, version: str = "") -> ServedModel:
        """Without a version, the highest."""
        if model := self._by_name.get((name, version)):
            return model
        if versions := self._versions(name):
            raise NotFound(
                f"Request for unknown model: '{name}' version {quote(version)} is not found; "
                f"its versions are {', '.join(versions)}"
            )
        names = ", ".join(self._names())
        # A health route can get here without the key.
        hint = "" if self._api_key.is_required else f"; this server has {names}"
        raise NotFound(f"Request for unknown model: {quote(name)} is not found{hint}")

    def only_model(self) -> ServedModel:
        """For routes that name no model."""
        name, *others = self._names()
        if others:
            raise NotFound("this server has several models; use /v2/models/NAME/infer")
        return self.find(name)

    def model_ready(self, name: str, version: str) -> bool:
        return bool(self.models) and self.find(name, version).live and not self._draining

    def model_metadata(self, name: str, version: str) -> Json:
        model = self.find(name, version)
        versions = [version] if version else self._versions(name)
        return descriptions.model_metadata(model.loaded, versions)

    def statistics(self, name: str = "", version: str = "") -> Json:
        models = self.models
        if name:
            self.find(name, version)
            models = [self.find(name, each) for each in self._versions(name)]
        return {
            "model_stats": [
                descriptions.model_statistics(model.loaded, model.batcher.statistics)
                for model in models
                if version in ("", model.loaded.version)
            ]
        }

    def repository_index(self, only_ready: bool) -> list[Json]:
        index = []
        for model in self.models:
            entry = {"name": model.loaded.name, "version": model.loaded.version, "state": "READY"}
            if model.live:
                index.append(entry)
            elif not only_ready:
                index.append(
                    entry | {"state": "UNAVAILABLE", "reason": "the device does not answer"}
                )
        return index

    def _names(self) -> list[str]:
        if not self.models:
            raise Unavailable("the model is still loading")
        return sorted({model.loaded.name for model in self.models})

    def _versions(self, name: str) -> list[str]:
        return [model.loaded.version for model in self.models if model.loaded.name == name]
