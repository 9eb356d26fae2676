"""An encoder of the words a to f, whose vector for a token is a row of `TABLE`."""

import json

import numpy as np
from onnx import TensorProto, helper

from tests.support.tiny_models import save, tensor

VOCABULARY = {word: index for index, word in enumerate(["[PAD]", "[UNK]", "[CLS]", *"abcdef"])}
TABLE = np.random.default_rng(0).normal(size=(len(VOCABULARY), 4)).astype(np.float32)
_CLS, _A, _B = (
    {"SpecialToken": {"id": "[CLS]", "type_id": 0}},
    {"Sequence": {"id": "A", "type_id": 0}},
    {"Sequence": {"id": "B", "type_id": 1}},
)
TOKENIZER = {
    "version": "1.0",
    "added_tokens": [],
    "pre_tokenizer": {"type": "WhitespaceSplit"},
    "model": {"type": "WordLevel", "vocab": VOCABULARY, "unk_token": "[UNK]"},
    "post_processor": {
        "type": "TemplateProcessing",
        "single": [_CLS, _A],
        "pair": [_CLS, _A, _B],
        "special_tokens": {"[CLS]": {"id": "[CLS]", "ids": [2], "tokens": ["[CLS]"]}},
    },
}


def encoder(path, rows=None, length=None, output="last_hidden_state", mask="attention_mask"):
    """`logits` is the sum of the tokens' first numbers, and any other output that of their rows."""
    table = TABLE[:, :1] if output == "logits" else TABLE
    nodes = [helper.make_node("Gather", ["table", "input_ids"], ["last_hidden_state"])]
    shape = [rows, length, 4]
    if output != "last_hidden_state":
        nodes += [
            helper.make_node("Cast", [mask], ["mask"], to=TensorProto.FLOAT),
            helper.make_node("Unsqueeze", ["mask", "last"], ["weights"]),
            helper.make_node("Mul", ["last_hidden_state", "weights"], ["kept"]),
            helper.make_node("ReduceSum", ["kept", "tokens"], [output], keepdims=0),
        ]
        shape = [rows, table.shape[1]]
    inputs = [tensor(name, "INT32", [rows, length]) for name in ("input_ids", mask)]
    constants = {"table": table, "last": np.array([2]), "tokens": np.array([1])}
    return save(path, nodes, inputs, [tensor(output, "FP32", shape)], constants)


def folder(path, files=None, **options):
    """`files` are JSON by their paths."""
    encoder(path / "model.onnx", **options)
    for name, content in {"tokenizer.json": TOKENIZER, **(files or {})}.items():
        (path / name).parent.mkdir(exist_ok=True)
        (path / name).write_text(json.dumps(content, indent=1))
    return path


def vectors_of(text, limit=None):
    return TABLE[[VOCABULARY[word] for word in ["[CLS]", *text.split()][:limit]]]


def embedding_of(text, limit=None):
    mean = vectors_of(text, limit).mean(axis=0)
    return mean / np.linalg.norm(mean)
