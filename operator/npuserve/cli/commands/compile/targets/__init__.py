"""The toolchains. Each module here is the `--target` of its name, and is a `Toolchain`."""

import importlib
import pkgutil
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Protocol, cast

if TYPE_CHECKING:
    from onnx import ModelProto

NAMES = sorted(module.name for module in pkgutil.iter_modules(__path__))


class Toolchain(Protocol):
    # The backend that runs its binaries, and that backend's parameters on a machine with no card.
    BACKEND: str
    PARAMETERS: Mapping[str, str]
    SUFFIX: str
    # The compiler's settings for each `--chip`. The first is the default.
    CHIPS: Mapping[str, Mapping[str, str]]

    def check_installed(self) -> None: ...

    def prepare(self, model: "ModelProto") -> None:
        """Rewrites what the compiler would get wrong, and keeps the model's meaning."""

    def compile_file(self, source: Path, binary: Path, chip: str) -> None:
        """Every input of `source` has a fixed shape."""


def load_toolchain(name: str) -> Toolchain:
    return cast(Toolchain, importlib.import_module(f"{__name__}.{name}"))
