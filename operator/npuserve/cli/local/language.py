"""Tells a language model from the others, since the built-in runtime cannot run one."""

import contextlib
import json
from collections.abc import Iterator
from pathlib import Path

from npuserve_runtime.contract.config import ServingConfig
from npuserve_runtime.contract.failure import Failure

ADVICE = (
    "A language model runs on its own engine, which this command does not start, and takes no"
    " tensors. Deploy it, or start its engine yourself, and ask it with `npuserve infer`. To check"
    " its answers, set expectText in spec.rollout.checks."
)
_GENERATIVE = ("ForCausalLM", "LMHeadModel", "ForConditionalGeneration")


def is_generative(hub_folder: Path) -> bool | None:
    """None if the folder's configuration does not say."""
    file = hub_folder / "config.json"
    if not file.is_file():
        # Mistral's own form.
        return (
            (hub_folder / "tekken.json").is_file() or any(hub_folder.glob("consolidated*")) or None
        )
    with contextlib.suppress(OSError, ValueError, RecursionError, AttributeError, TypeError):
        config = json.loads(file.read_bytes())
        if config.get("is_encoder_decoder"):
            return False
        if names := config.get("architectures"):
            return any(name.endswith(_GENERATIVE) for name in names)
    return None


@contextlib.contextmanager
def explaining_language_models(artifact: Path, config: ServingConfig) -> Iterator[None]:
    """Wraps the use of an artifact, in which the runtime only finds no model that it knows."""
    try:
        yield
    except Failure as failure:
        is_gguf = artifact.suffix == ".gguf" or any(artifact.glob("*.gguf"))
        has_onnx = any(artifact.rglob("*.onnx"))
        if config.handler or has_onnx or not (is_gguf or is_generative(artifact)):
            raise
        raise Failure(failure.reason, f"{failure.message}\n{ADVICE}") from failure
