"""The folder's tokenizer, which cuts each text to what the model takes."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import tokenizers
from tokenizers import normalizers

from npuserve_runtime.backends.base import cpu_allowance
from npuserve_runtime.contract.failure import Failure, Reason
from npuserve_runtime.engines.text.encoder import Tokens
from npuserve_runtime.engines.text.folder import TOKENIZER, Folder, read_text
from npuserve_runtime.protocol.errors import InvalidRequest

# Where nothing states a limit, a text up to this is served, and a longer one refused.
_SAFE_TOKENS = 512
# The library's own results take several times the memory of ours.
_TEXTS_AT_ONCE = 256
# transformers lets tokenizer_config.json overrule these settings of the normaliser.
_BERT_SETTINGS = {
    "do_lower_case": "lowercase",
    "strip_accents": "strip_accents",
    "tokenize_chinese_chars": "handle_chinese_chars",
}

Text = str | tuple[str, str]


class Tokenizer:
    def __init__(self, folder: Folder, compiled_tokens: int | None) -> None:
        source = _read(folder)
        settings, cut, padding = folder.tokenizer, source.truncation, source.padding
        # The file's own padding and truncation are only those of its last use.
        self.own_limit = folder.max_tokens or (cut.max_length if cut else None)
        limit = min(filter(None, (self.own_limit, compiled_tokens)), default=None)
        self.max_tokens = limit or _SAFE_TOKENS
        for key in "truncation_side", "padding_side":
            settings.require(key, ("left", "right"))
        side = settings.get("truncation_side", str) or (cut and cut.direction)
        self._truncation = tokenizers.Truncation(
            limit or _SAFE_TOKENS + 1, "longest_first", "left" if side == "left" else "right"
        )
        side = settings.get("padding_side", str) or (padding and padding.direction)
        self.pads_left = side == "left"
        self.pad_id = folder.model.get("pad_token_id", int) or (padding.pad_id if padding else 0)
        self._prompt = folder.prompt
        self._compiled = source.compile()
        # It would go by the node's cores.
        tokenizers.set_max_threads(min(cpu_allowance(), tokenizers.get_max_threads()))

    def encode(self, texts: Sequence[Text]) -> list[Tokens]:
        result: list[Tokens] = []
        for start in range(0, len(texts), _TEXTS_AT_ONCE):
            part = [
                self._prompt + text if isinstance(text, str) else text
                for text in texts[start : start + _TEXTS_AT_ONCE]
            ]
            for each in self._compiled.encode_batch(
                part, padding=None, truncation=self._truncation
            ):
                if not 0 < len(each) <= self.max_tokens:
                    raise self._refusal(len(result), len(each))
                result.append(
                    Tokens(np.array(each.ids, np.int32), np.array(each.type_ids, np.int8))
                )
        return result

    def _refusal(self, index: int, count: int) -> InvalidRequest:
        if not count:
            return InvalidRequest(f"text {index} has no tokens, and this model adds none")
        return InvalidRequest(
            f"text {index} has over {self.max_tokens} tokens, and the model's folder does not say"
            " where to cut it. Add tokenizer_config.json with a model_max_length"
        )


def _read(folder: Folder) -> tokenizers.Tokenizer:
    text = read_text(folder.tokenizer_file, Path(TOKENIZER))
    try:
        source = tokenizers.Tokenizer.from_str(text)
    except Exception as error:  # The library raises no class of its own.
        hint = ". It is a Git LFS pointer" if text.startswith("version https:") else ""
        raise Failure(
            Reason.MODEL_LOAD_FAILED, f"{TOKENIZER} is not a tokenizer: {error}{hint}"
        ) from None
    if isinstance(normalizer := source.normalizer, normalizers.BertNormalizer):
        for key, attribute in _BERT_SETTINGS.items():
            if (value := folder.tokenizer.get(key, bool)) is not None:
                setattr(normalizer, attribute, value)
        source.normalizer = normalizer
    if folder.transformer.get("do_lower_case", bool):
        rest = [] if normalizer is None else [normalizer]
        source.normalizer = normalizers.Sequence([normalizers.Lowercase(), *rest])
    return source
