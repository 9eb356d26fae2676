"""Finds the stages of a pipeline. Worker processes run this under Python 3.8."""

from __future__ import annotations

import copy
import inspect
from collections.abc import Iterator
from dataclasses import dataclass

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
