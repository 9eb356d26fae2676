"""Finds a pipeline's stages and loads its Python ones. Workers run this under Python 3.8."""

from __future__ import annotations

import copy
import inspect
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from npuserve_runtime.backends.errors import for_caller, starting_user_code
from npuserve_runtime.backends.user_code import import_object
from npuserve_runtime.sdk.pipeline import CompiledStage, Pipeline, PythonStage


@dataclass(frozen=True)
class Member:
    # The attribute's name, with those of the pipelines around it: `spans.best`.
    name: str
    part: PythonStage | CompiledStage | Pipeline


def take_members(pipeline: Pipeline, prefix: str = "") -> Iterator[Member]:
    """Gives `pipeline` a copy of each of its parts, since a class's attributes are shared."""
    declared = [name for cls in reversed(type(pipeline).__mro__) for name in vars(cls)]
    for name in dict.fromkeys([*declared, *vars(pipeline)]):
        value = inspect.getattr_static(pipeline, name)
        if isinstance(value, (PythonStage, CompiledStage, Pipeline)):
            part = copy.copy(value)
            setattr(pipeline, name, part)
            yield Member(prefix + name, part)
            if isinstance(part, Pipeline):
                yield from take_members(part, f"{prefix}{name}.")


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
