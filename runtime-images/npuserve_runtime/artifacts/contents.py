"""Looks into a fetched artifact for what a language model's engine needs to know of it."""

import json
import re
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from npuserve_runtime.contract.contents import MAX_LISTED, CompiledLimits, Contents
from npuserve_runtime.contract.digest import files_in
from npuserve_runtime.top_folder import folder_with, is_noise

_RBLN_CONFIG = "rbln_config.json"
# The second is Mistral's own form, which vLLM reads too.
_HUB_CONFIGS = ("config.json", "params.json")
_MAX_CONFIG_BYTES = 16 << 20
_SPLIT = re.compile(r"(.*)-(\d{5})-of-(\d{5})\.gguf", re.DOTALL)
# The contents share a termination message of 4096 bytes with the digest and the pin.
_MAX_REPORT_BYTES = 2400


class _UnusableError(Exception):
    pass


def read_contents(root: Path) -> Contents:
    folder = folder_with(root, *_HUB_CONFIGS)
    has_config = any((folder / name).is_file() for name in _HUB_CONFIGS)
    try:
        ggufs = _gguf_files(root)
        projectors = [name for name in ggufs if "mmproj" in Path(name).name.lower()]
        contents = Contents(
            hub_folder=str(folder.relative_to(root)) if has_config else None,
            gguf_models=tuple(name for name in ggufs if name not in projectors)[:MAX_LISTED],
            gguf_projectors=tuple(projectors[:MAX_LISTED]),
            compiled=_rbln_limits(folder_with(root, _RBLN_CONFIG) / _RBLN_CONFIG),
        )
        if len(json.dumps(contents.model_dump())) <= _MAX_REPORT_BYTES:
            return contents
    except _UnusableError as error:
        return Contents(problem=ascii(str(error))[1:-1][:500])
    except ValidationError:
        pass
    return Contents(problem="the paths of its files are too long, or are not UTF-8")


def _gguf_files(root: Path) -> list[str]:
    names = {
        name
        for name in files_in(root)
        if name.lower().endswith(".gguf") and not any(is_noise(Path(p)) for p in Path(name).parts)
    }
    firsts = set()
    for name in sorted(names):
        if split := _SPLIT.fullmatch(name):
            stem, number, total = split[1], int(split[2]), int(split[3])
            # Each part vouches for its neighbours, so a gap anywhere is found.
            for other in {max(1, number - 1), min(total, number + 1)}:
                if (part := f"{stem}-{other:05}-of-{total:05}.gguf") not in names:
                    raise _UnusableError(f"{part} is missing")
            if number > 1:
                continue
        with (root / name).open("rb") as file:
            if file.read(4) != b"GGUF":
                raise _UnusableError(f"{name} is not a GGUF file; it may be a Git LFS pointer")
        firsts.add(name)
    return sorted(firsts)


def _rbln_limits(path: Path) -> CompiledLimits | None:
    if not path.is_file():
        return None
    if path.stat().st_size > _MAX_CONFIG_BYTES:
        raise _UnusableError(f"{_RBLN_CONFIG} is larger than {_MAX_CONFIG_BYTES >> 20} MiB")
    try:
        config = json.loads(path.read_bytes())
        # A model that also sees images keeps its language model's limits one level down.
        modules = [*filter(None, map(config.get, ("language_model", "text_model"))), config]
        places = [each for m in modules for each in (m, *(m.get("_compile_cfgs") or ()))]
        return CompiledLimits(
            file=_RBLN_CONFIG,
            sdk="rbln",
            cards=_first(places, "num_devices", "tensor_parallel_size") or 1,
            product=_first(places, "npu"),
            max_model_len=_first(modules, "max_seq_len", "dec_max_seq_len"),
            max_sequences=_first(modules, "batch_size"),
        )
    except ValidationError as error:
        value = error.errors()[0]["input"]
        raise _UnusableError(f"{_RBLN_CONFIG} has the impossible value {value!r:.80}") from None
    except (ValueError, RecursionError) as error:
        raise _UnusableError(f"{_RBLN_CONFIG} is not JSON: {error}") from None
    except (AttributeError, TypeError):
        raise _UnusableError(f"{_RBLN_CONFIG} is not laid out as optimum-rbln writes it") from None


def _first(places: list[dict[str, Any]], *keys: str) -> Any:
    values = (place.get(key) for place in places for key in keys)
    return next((value for value in values if value is not None), None)
