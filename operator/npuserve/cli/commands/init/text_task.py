"""Recognises a text encoder or a cross-encoder, which `runtime.task` serves with no code."""

import glob
from pathlib import Path

from npuserve.api.base import Json
from npuserve.cli.commands.init.upload import needed_files
from npuserve_runtime.engines.text.folder import MODULES, TOKENIZER, Folder
from npuserve_runtime.models.onnx.graph import read_model
from npuserve_runtime.models.repository import is_model_file, walk
from npuserve_runtime.top_folder import folder_with

_EMBEDDINGS = {"last_hidden_state", "token_embeddings", "sentence_embedding"}
# Two to each doubling, so that padding wastes little.
_LENGTHS = (16, 32, 48, 64, 96, 128, 192, 256, 384, 512)
_OTHER_WEIGHTS = (".safetensors", ".bin", ".h5", ".msgpack", ".ot", ".gguf", ".pt", ".tflite")


def task_of(root: Path, file: Path) -> str | None:
    """By the graph, since config.json often names the class that the encoder was trained in."""
    # Only where the server looks for it.
    top = folder_with(root, MODULES, TOKENIZER)
    has_tokenizer = (top / TOKENIZER).is_file() or any(top.glob(f"*/{TOKENIZER}"))
    if not (has_tokenizer and (model := read_model(file))):
        return None
    if not {"input_ids", "attention_mask"} <= {each.name for each in model.graph.input}:
        return None
    outputs = {each.name: each.type.tensor_type.shape.dim for each in model.graph.output}
    if "logits" in outputs:
        # With more scores than one, it is a classifier.
        return "Rerank" if [each.dim_value for each in outputs["logits"][1:]] == [1] else None
    return "Embedding" if outputs.keys() & _EMBEDDINGS else None


def lengths_for(root: Path) -> Json | None:
    """None where buckets would cut texts short, or be too many to warm up."""
    limit = Folder(root).max_tokens
    if limit is None or limit > _LENGTHS[-1]:
        return None
    return {"buckets": [*(each for each in _LENGTHS if each < limit), limit]}


def patterns_for(root: Path, served: list[Path]) -> list[str] | None:
    """None if the folder holds no other weights."""
    root = root.resolve()
    needed = dict.fromkeys(each for file in served for each in (file, *needed_files(file)))
    others = [each for each in walk(root) if each.is_file() and each not in needed]
    if not any(is_model_file(each) or each.suffix in _OTHER_WEIGHTS for each in others):
        return None
    return [*(glob.escape(str(each.relative_to(root))) for each in needed), "*.json"]
