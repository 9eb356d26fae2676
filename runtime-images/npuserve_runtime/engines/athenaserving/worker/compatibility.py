"""Imports the real `aiges`, and gives it back what wrappers for its older releases rely on."""

from __future__ import annotations

import importlib
import logging
import os
import sys
import tempfile
from pathlib import Path
from typing import Any

from npuserve_runtime.backends.errors import import_sdk


def import_aiges() -> Any:
    """The package, with `sdk`, `dto` and `types` in it. Its servers are never imported."""
    os.environ.setdefault("GRADIO_ANALYTICS_ENABLED", "False")
    root = logging.getLogger()
    handlers = list(root.handlers)
    import_sdk("aiges.sdk", "athenaServing's SDK", "aiges")
    # It turns on every library's debug lines, and has each line printed a second time.
    root.handlers[:] = handlers or root.handlers
    root.setLevel(logging.INFO)

    aiges: Any = importlib.import_module("aiges")
    try:
        importlib.import_module("aiges.types")
    except ModuleNotFoundError:
        aiges.types = sys.modules["aiges.types"] = importlib.import_module("aiges.core.types")
    _allow_assignment(importlib.import_module("aiges.dto").ResponseData)
    # `getFileLogger` would write under /log, and a pod's root is read-only.
    log: Any = importlib.import_module("aiges.utils.log")
    log.logpath = str(Path(tempfile.gettempdir(), "aiges-log"))
    return aiges


def _allow_assignment(response_data: Any) -> None:
    """`data` and `len` have become read-only, and the constructor ignores both."""
    if not isinstance(getattr(response_data, "data", None), property) or response_data.data.fset:
        return
    response_data.data = response_data.data.setter(lambda self, data: setattr(self, "_data", data))
    response_data.len = response_data.len.setter(lambda self, size: setattr(self, "_len", size))
    construct = response_data.__init__

    def keep_data(
        self: Any, key: str = "", data: Any = b"", length: int = 0, *args: Any, **kwargs: Any
    ) -> None:
        construct(self, key, data, length, *args, **kwargs)
        self.data, self.len = data, length

    response_data.__init__ = keep_data
