"""One loaded copy of a Python stage, in the server or in a worker process under Python 3.8."""

from __future__ import annotations

import copy
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from npuserve_runtime.backends.errors import for_caller, starting_user_code
from npuserve_runtime.backends.user_code import import_object
from npuserve_runtime.engines.pipeline.structure import take_members
from npuserve_runtime.sdk.pipeline import PythonStage


class StageInstance:
    def __init__(
        self, name: str, stage: PythonStage, directory: Path, parameters: Mapping[str, str]
    ) -> None:
        self._name = name
        with starting_user_code(f"loading the stage {name}"):
            self._stage = copy.deepcopy(stage)
            self._stage.directory = directory
            self._stage.parameters = dict(parameters)
            self._stage.load()

    def forward(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        try:
            return self._stage.forward(*args, **kwargs)
        except (Exception, SystemExit) as error:
            raise for_caller(error, f"the stage {self._name}") from None


def start_in_worker(
    handler: str, name: str, directory: str, parameters: Mapping[str, str]
) -> StageInstance:
    """Builds the pipeline anew, since a stage may hold things that cannot be pickled."""
    cls = import_object(handler, Path(directory))
    with starting_user_code(f"creating the pipeline {cls.__name__}"):
        stage: Any = next(each.part for each in take_members(cls()) if each.name == name)
    return StageInstance(name, stage, Path(directory), parameters)
