"""What follows the encoder: from its outputs for one text to that text's vector or score."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from npuserve_runtime.backends.base import Array, Arrays
from npuserve_runtime.contract.failure import Failure, Reason
from npuserve_runtime.engines.text.encoder import Shapes
from npuserve_runtime.engines.text.folder import MODULES, Folder, Settings, unsupported
from npuserve_runtime.protocol.openai_codec import unit_length

# sentence-transformers' own export gives this name to the result of all its modules.
_FINISHED = "sentence_embedding"
_TOKEN_OUTPUTS = ("last_hidden_state", "token_embeddings")
# The outputs of other heads, which only look like embeddings.
_NOT_EMBEDDINGS = ("logits", "start_logits", "end_logits", "pooler_output")

_POOLINGS: dict[str, Callable[[Array], Array]] = {
    "cls": lambda tokens: tokens[0],
    "max": lambda tokens: tokens.max(axis=0),
    "mean": lambda tokens: tokens.mean(axis=0),
    "mean_sqrt_len_tokens": lambda tokens: tokens.sum(axis=0) / len(tokens) ** 0.5,
    "weightedmean": lambda tokens: np.average(tokens, 0, np.arange(1, len(tokens) + 1)),
    "lasttoken": lambda tokens: tokens[-1],
}
# Older folders have a switch for each mode. Their vectors are joined in this order.
_SWITCHES = {
    "pooling_mode_cls_token": "cls",
    "pooling_mode_max_tokens": "max",
    "pooling_mode_mean_tokens": "mean",
    "pooling_mode_mean_sqrt_len_tokens": "mean_sqrt_len_tokens",
    "pooling_mode_weightedmean_tokens": "weightedmean",
    "pooling_mode_lasttoken": "lasttoken",
}
_ACTIVATIONS: dict[str, Callable[[Array], Array]] = {
    "Identity": lambda scores: scores,
    "Sigmoid": lambda scores: np.exp(-np.logaddexp(0, -scores)),
    "Tanh": np.tanh,
}


@dataclass(frozen=True)
class Head:
    output: str
    # The numbers in one text's result.
    width: int
    # Empty where the encoder gives one result for a whole text.
    modes: Sequence[str] = ()
    normalizes: bool = False
    activation: str = "Identity"

    def apply(self, outputs: Arrays, token_count: int) -> Array:
        values = outputs[self.output][0]
        if self.modes:
            tokens = values[:token_count].astype(np.float32, copy=False)
            values = np.concatenate([_POOLINGS[mode](tokens) for mode in self.modes])
        values = _ACTIVATIONS[self.activation](np.ravel(values).astype(np.float32, copy=False))
        return (unit_length(values) if self.normalizes else values)[: self.width]

    def __str__(self) -> str:
        pooling = f", pooled by {' and '.join(self.modes)}" if self.modes else ""
        activation = "" if self.activation == "Identity" else f", through {self.activation}"
        return f"{self.output}{pooling}{activation}{', normalised' * self.normalizes}"


def embedding_head(folder: Folder, shapes: Shapes, length: int) -> Head:
    """`shapes` are those of the outputs for a row of `length` tokens."""
    output = _embedding_output(shapes, length)
    *per_token, width = shapes[output]
    # Dropout does nothing outside training.
    modules = [each for each in (folder.modules or [])[1:] if each.kind != "Dropout"]
    kinds = [each.kind for each in modules]
    if output != _FINISHED and folder.modules:
        if other := next((each for each in kinds if each not in ("Pooling", "Normalize")), None):
            raise unsupported(
                f"{MODULES} has the module {other!r}",
                f"Export the model with all its modules, so that it has the output {_FINISHED}",
            )
        if kinds not in (["Pooling"], ["Pooling", "Normalize"]):
            raise unsupported(f"{MODULES} has the modules {kinds} after its transformer")
    place = next((each.path for each in modules if each.kind == "Pooling"), "1_Pooling")
    pooling = folder.read(Path(place, "config.json"))
    if folder.prompt:
        pooling.require("include_prompt", (True,))
    modes: list[str] = []
    if per_token:
        modes = _pooling_modes(pooling)
        for key in "word_embedding_dimension", "embedding_dimension":
            if pooling.count(key) not in (None, width):
                raise pooling.invalid(key, f"the encoder's {output} has {width}")
        width *= len(modes)
    width = min(width, folder.library.count("truncate_dim") or width)
    return Head(output, width, modes, normalizes=not folder.modules or kinds[-1:] == ["Normalize"])


def rerank_head(folder: Folder, shapes: Shapes) -> Head:
    for module in (folder.modules or [])[1:]:
        raise unsupported(f"for Rerank, {MODULES} has the module {module.kind!r}")
    if folder.prompt:
        raise folder.library.unsupported("default_prompt_name")
    names = ["logits"] if "logits" in shapes else list(shapes)
    scores = [name for name in names if shapes[name] in ((), (1,))]
    if len(scores) != 1:
        raise _no_output("Rerank needs a cross-encoder, with one score for each row", shapes)
    # CrossEncoder's releases have kept it in these places. The newest wins.
    places = (
        (folder.library, "activation_fn"),
        (folder.model.within("sentence_transformers"), "activation_fn"),
        (folder.model, "sbert_ce_default_activation_function"),
    )
    for settings, key in places:
        if (path := settings.get(key, str)) is not None:
            name = path.rpartition(".")[2]
            if not path.startswith("torch.nn.") or name not in _ACTIVATIONS:
                raise settings.unsupported(key)
            return Head(scores[0], 1, activation=name)
    return Head(scores[0], 1, activation="Sigmoid")


def _embedding_output(shapes: Shapes, length: int) -> str:
    usable = {name: shape for name, shape in shapes.items() if name not in _NOT_EMBEDDINGS}
    per_token = [name for name, shape in usable.items() if shape[:-1] == (length,)]
    per_text = [name for name, shape in usable.items() if len(shape) == 1 and shape != (1,)]
    if _FINISHED in per_text:
        return _FINISHED
    found = [name for name in _TOKEN_OUTPUTS if name in per_token][:1] or per_token or per_text
    if len(found) != 1:
        raise _no_output("Embedding needs one output with a vector for each token or text", shapes)
    return found[0]


def _pooling_modes(pooling: Settings) -> list[str]:
    if (named := pooling.fields.get("pooling_mode")) is not None:
        modes = named if isinstance(named, list) else [named]
        if not (modes and all(isinstance(mode, str) and mode in _POOLINGS for mode in modes)):
            raise pooling.unsupported("pooling_mode")
        return modes
    for key in pooling.fields.keys() - _SWITCHES.keys():
        if key.startswith("pooling_mode"):
            pooling.require(key, (False,))
    return [mode for key, mode in _SWITCHES.items() if pooling.get(key, bool)] or ["mean"]


def _no_output(need: str, shapes: Shapes) -> Failure:
    found = {name: [-1, *shape] for name, shape in shapes.items()}
    return Failure(
        Reason.UNSUPPORTED_CONFIG,
        f"runtime.task {need}, but this model returns {found}. Check the task, or name the output"
        " in spec.outputs",
    )
