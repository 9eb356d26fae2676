"""Keeps apart the modules of several artifacts that are imported into one process.

An artifact's modules are in `sys.modules` only while its code starts or imports, and are taken out
again afterwards. So two members of a pool can each have a `handler` and a `utils`.

Workers import this under a vendor's Python, so it keeps to Python 3.8 and the standard library.
"""

from __future__ import annotations

import builtins
import contextlib
import functools
import importlib
import importlib.util
import os
import sys
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from contextvars import ContextVar
from pathlib import Path
from types import ModuleType
from typing import Any

from npuserve_runtime import bundled

# The global by which a module's code finds its scope.
_MARK = "__npuserve_scope__"
_LOCK = threading.RLock()
_LOOK_EVERY_SECONDS = 0.1
_plain_import, _plain_import_module = builtins.__import__, importlib.import_module

# That of the artifact which this thread loads. None outside a pool.
CURRENT: ContextVar[ModuleScope | None] = ContextVar("module_scope", default=None)


class ModuleScope:
    # The one whose modules are in `sys.modules` now.
    _open: ModuleScope | None = None

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._prefix = f"{folder.resolve()}/"
        self._modules: dict[str, ModuleType] = {}
        # On the monotonic clock. Until it is left, no other artifact's code can start.
        self.entered_at: float | None = None
        # When a thread of its code last had to wait for another artifact's start.
        self.held_up_at: float | None = None
        self._paths = bundled.package_paths(folder)

    @property
    def has_modules(self) -> bool:
        return bool(self._modules)

    def forget_own_modules(self) -> None:
        """They may hold a model. Bundled packages stay, since some cannot be imported twice."""
        packages = tuple(bundled.package_paths(self.folder))
        tops = {
            name
            for name, each in self._modules.items()
            if any(place.startswith(packages) for place in _places_of(each))
        }
        self._modules = {n: m for n, m in self._modules.items() if n.partition(".")[0] in tops}

    @contextlib.contextmanager
    def entered(self) -> Iterator[None]:
        _hook_imports()
        with contextlib.ExitStack() as locked:
            while not _LOCK.acquire(timeout=_LOOK_EVERY_SECONDS):
                self.held_up_at = time.monotonic()
            locked.callback(_LOCK.release)
            if ModuleScope._open is self:
                yield
                return
            ModuleScope._open, self.entered_at = self, time.monotonic()
            hub = bundled.hub_variables(self.folder)
            before = {name: os.environ.get(name) for name in hub}
            os.environ.update(hub)
            sys.path[:0] = self._paths
            sys.modules.update(self._modules)
            try:
                yield
            finally:
                self._take_back()
                for name, value in before.items():
                    del os.environ[name]
                    os.environ.update({name: value} if value else {})
                ModuleScope._open = self.entered_at = None

    def _take_back(self) -> None:
        present = dict(sys.modules)
        tops = {name for name, each in present.items() if "." not in name and self._holds(each)}
        self._modules = {n: each for n, each in present.items() if n.partition(".")[0] in tops}
        for name, module in self._modules.items():
            del sys.modules[name]
            if self._holds(module):
                vars(module)[_MARK] = self
        self._paths = [path for path in sys.path if self._has_path(path)]
        sys.path[:] = [path for path in sys.path if not self._has_path(path)]
        for path in [path for path in sys.path_importer_cache if self._has_path(path)]:
            del sys.path_importer_cache[path]

    def _has_path(self, path: object) -> bool:
        return f"{path}/".startswith(self._prefix)

    def _holds(self, module: object) -> bool:
        return any(map(self._has_path, _places_of(module)))

    def _for_import_of(self, name: str) -> contextlib.AbstractContextManager[None]:
        """One of the image's modules is no reason to wait for another artifact's start."""
        top, other = name.partition(".")[0], ModuleScope._open
        module = None if top in self._modules else sys.modules.get(top)
        is_shared = module is not None and not (other and other._holds(module))
        return contextlib.nullcontext() if is_shared else self.entered()


def _places_of(module: object) -> list[str]:
    # Not through getattr, which would make a lazy module load.
    spec = vars(module).get("__spec__") if isinstance(module, ModuleType) else None
    return [str(spec.origin), *(spec.submodule_search_locations or ())] if spec else []


def entered() -> contextlib.AbstractContextManager[None]:
    scope = CURRENT.get()
    return scope.entered() if scope else contextlib.nullcontext()


@functools.lru_cache(maxsize=None)
def _hook_imports() -> None:
    """For imports that a function makes later, in a request."""
    builtins.__import__ = _import
    importlib.import_module = _import_module


def _import(
    name: str,
    globals: Mapping[str, Any] | None = None,
    locals: Mapping[str, Any] | None = None,
    fromlist: Sequence[str] | None = (),
    level: int = 0,
) -> ModuleType:
    scope: ModuleScope | None = globals.get(_MARK) if globals else None
    if not (scope and globals):
        return _plain_import(name, globals, locals, fromlist or (), level)
    whole = importlib.util.resolve_name("." * level + name, globals.get("__package__"))
    # What it has imported before does not wait for another artifact's start.
    known = scope._modules.get(whole) if fromlist or not level else None
    if known and all(each in vars(known) for each in fromlist or ()):
        return known if fromlist else scope._modules[name.partition(".")[0]]
    with scope._for_import_of("" if level else name):
        return _plain_import(name, globals, locals, fromlist or (), level)


def _import_module(name: str, package: str | None = None) -> ModuleType:
    scope: ModuleScope | None = sys._getframe(1).f_globals.get(_MARK)
    if scope and (known := scope._modules.get(importlib.util.resolve_name(name, package))):
        return known
    with scope._for_import_of(name) if scope else contextlib.nullcontext():
        return _plain_import_module(name, package)
