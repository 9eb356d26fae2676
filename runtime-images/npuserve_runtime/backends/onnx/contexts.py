"""Opens sessions through the compile cache, which keeps them as ONNX Runtime's EPContext files."""

from __future__ import annotations

import mmap
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from npuserve_runtime.backends import compile_cache
from npuserve_runtime.backends.base import BackendOptions
from npuserve_runtime.backends.compile_cache import CompileCache, Notes
from npuserve_runtime.backends.onnx import options as onnx_options
from npuserve_runtime.backends.onnx import providers


class Sessions:
    """Of one file. Cached or not, each passes the checks of `providers.open_session`."""

    def __init__(self, ort: Any, options: BackendOptions) -> None:
        self._ort = ort
        self._options = options
        self._cache = None
        if compile_cache.is_on() and (why := _why_not_kept(ort, options)):
            compile_cache.log_unused(options, why)
        else:
            self._cache = CompileCache(options, f"onnxruntime {ort.__version__}")

    def open(self, label: str, sizes: Mapping[str, int]) -> tuple[Any, Notes]:
        """A session in which the named dimensions have these sizes, and notes on where it runs."""
        ort, options = self._ort, self._options

        def compile_into(folder: Path | None) -> tuple[Any, Notes]:
            session_options = onnx_options.session_options(ort, options)
            for name, size in sizes.items():
                session_options.add_free_dimension_override_by_name(name, size)
            if folder:
                # Embedded, a binary could not pass the 2 GiB of a protobuf message.
                providers.write_context(session_options, folder / options.file.name, embed=False)
            return providers.open_session(ort, session_options, options)

        def load_from(folder: Path, first: Notes) -> tuple[Any, Notes]:
            compiled = replace(options, path=str(folder / options.file.name))
            session_options = onnx_options.session_options(ort, options)
            session, notes = providers.open_session(ort, session_options, compiled)
            if ("emulator" in notes) != ("emulator" in first):
                raise ValueError("a card and the emulator do not share binaries")
            # In the compiled file, all that the provider took counts as one operator.
            share = first["provider"].replace(providers.AT_LOAD, "from the compile cache")
            return session, {**notes, "provider": share}

        if self._cache is None:
            return compile_into(None)
        return self._cache.open(label, compile_into, load_from)


def _why_not_kept(ort: Any, options: BackendOptions) -> str | None:
    # OpenVINO's provider writes such files too, but on a CPU it cannot load them again.
    if (provider := providers.choose_provider(ort, options)) != providers.QNN:
        return f"it runs on {provider}"
    if options.file.suffix == ".ort":
        return "ONNX Runtime writes no context for a file in the ORT format"
    return "it is compiled already" if _has_context(options.file) else None


def _has_context(path: Path) -> bool:
    """A worker has no `onnx` to parse the file with, so this looks for a node's `op_type`."""
    if not path.stat().st_size:
        return False
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        return content.find(b"\x22\x09EPContext") >= 0
