"""What `runtime.task` makes of a folder's files: it follows them, or refuses them by name."""

import json
import subprocess
import sys

import numpy as np
import pytest

from npuserve.cli.local.model import local_engine
from npuserve_runtime.batching.request import RequestContext
from npuserve_runtime.contract.config import ServingConfig
from npuserve_runtime.contract.failure import Failure
from npuserve_runtime.protocol.errors import InvalidRequest
from npuserve_runtime.sdk.handler import Request
from tests.support.encoders import tiny

TEXTS = ["a b", "c d e f a b c d e f", ""]
POOLING, LIBRARY = "1_Pooling/config.json", "config_sentence_transformers.json"
PROMPT = {"prompts": {"query": "f "}, "default_prompt_name": "query"}


def modules(*kinds):
    paths = ["", *(f"{index}_{kind}" for index, kind in enumerate(kinds, start=1))]
    types = [f"sentence_transformers.models.{kind}" for kind in ("Transformer", *kinds)]
    entries = [{"path": path, "type": kind} for path, kind in zip(paths, types, strict=True)]
    return {"modules.json": entries, POOLING: {}}


async def ask(folder, body, task="Embedding", **fields):
    config = ServingConfig.from_dict({"runtime": {"task": task}, **fields})
    async with local_engine(folder, config) as engine:
        request = Request(json.dumps(body).encode())
        return json.loads((await engine.routes[0].endpoint(request, RequestContext())).body)


async def assert_embeds(folder, expected, **fields):
    answer = await ask(folder, {"input": TEXTS}, **fields)
    got = [each["embedding"] for each in answer["data"]]
    np.testing.assert_allclose(got, list(map(expected, TEXTS)), atol=1e-5)


@pytest.mark.parametrize(
    ("files", "limit"),
    [
        ({}, None),
        ({"tokenizer_config.json": {"model_max_length": 5}}, 5),
        (
            {
                "tokenizer_config.json": {"model_max_length": 1e30},
                "config.json": {"max_position_embeddings": 8, "model_type": "roberta"},
            },
            6,
        ),
        (
            {
                "tokenizer.json": tiny.TOKENIZER
                | {"truncation": {"max_length": 3, "strategy": "LongestFirst", "stride": 0}}
            },
            3,
        ),
    ],
)
async def test_a_text_is_cut_where_the_folder_says(tmp_path, files, limit):
    await assert_embeds(tiny.folder(tmp_path, files), lambda text: tiny.embedding_of(text, limit))


async def test_a_long_text_is_refused_where_nothing_says_how_to_cut_it(tmp_path):
    with pytest.raises(InvalidRequest, match=r"text 1 has over 512 tokens.*model_max_length"):
        await ask(tiny.folder(tmp_path), {"input": ["a", "a " * 512]})


@pytest.mark.parametrize("batching", [{}, {"enabled": False}])
async def test_an_encoder_of_one_fixed_shape_takes_any_list(tmp_path, batching):
    folder = tiny.folder(tmp_path, rows=2, length=8)

    await assert_embeds(folder, lambda text: tiny.embedding_of(text, 8), batching=batching)


async def test_an_encoder_may_be_compiled_into_a_file_for_each_shape(tmp_path):
    (tiny.folder(tmp_path / "top") / "model.onnx").unlink()
    for rows, length in (1, 4), (1, 8), (2, 4), (2, 8):
        tiny.encoder(tmp_path / f"top/onnx/model.b{rows}.l{length}.onnx", rows, length)

    await assert_embeds(tmp_path, lambda text: tiny.embedding_of(text, 8))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
async def test_the_newer_form_of_pooling_is_read_however_it_was_saved(tmp_path, encoding):
    files = modules("Pooling") | {POOLING: {"pooling_mode": ["lasttoken", "cls"]}}
    for file in tiny.folder(tmp_path, files).rglob("*.json"):
        file.write_text(file.read_text(), encoding, newline="\r\n")

    await assert_embeds(tmp_path, lambda text: tiny.vectors_of(text)[[-1, 0]].ravel())


async def test_a_model_in_a_subfolder_keeps_its_own_pooling(tmp_path):
    (tmp_path / "README.md").touch()
    (tmp_path / "final").mkdir()
    tiny.folder(tmp_path / "final", modules("Pooling") | {POOLING: {"pooling_mode": "max"}})

    await assert_embeds(tmp_path, lambda text: tiny.vectors_of(text).max(axis=0))

    # `include: [final/model.onnx, "*.json"]` brings another model's tokenizer along.
    (tmp_path / "checkpoint").mkdir()
    (tiny.folder(tmp_path / "checkpoint") / "model.onnx").unlink()
    with pytest.raises(Failure, match=r"checkpoint/tokenizer.json, final/tok.*artifact.include"):
        await ask(tmp_path, {"input": "a"})


async def test_a_tokenizer_in_a_subfolder_hides_no_settings_at_the_top(tmp_path):
    identity = {"sbert_ce_default_activation_function": "torch.nn.modules.linear.Identity"}
    files = {"config.json": identity, "tokenizer_config.json": {"model_max_length": 3}}
    tiny.folder(tmp_path, files | {"tokenizer/tokenizer.json": tiny.TOKENIZER}, output="logits")
    (tmp_path / "tokenizer.json").unlink()

    answer = await ask(tmp_path, {"query": "a", "documents": ["b c d"]}, "Rerank")
    score = answer["results"][0]["relevance_score"]
    assert score == pytest.approx(tiny.vectors_of("a b")[:, 0].sum(), abs=1e-5)


async def test_an_export_with_all_its_modules_is_not_pooled_again(tmp_path):
    folder = tiny.folder(tmp_path, modules("Pooling", "Dense"), output="sentence_embedding")

    await assert_embeds(folder, lambda text: tiny.vectors_of(text).sum(axis=0))


@pytest.mark.parametrize(
    ("task", "files", "options", "saying"),
    [
        ("Embedding", modules("Pooling", "Dense"), {}, "the module 'Dense'"),
        ("Embedding", {"modules.json": modules("Pooling")["modules.json"]}, {}, "1_Pooling/config"),
        ("Embedding", {POOLING: {"pooling_mode": "median"}}, {}, 'pooling_mode: "median"'),
        ("Embedding", {POOLING: {"include_prompt": False}, LIBRARY: PROMPT}, {}, "include_prompt"),
        ("Embedding", {POOLING: {"embedding_dimension": 768}}, {}, "last_hidden_state has 4"),
        ("Embedding", {"sentence_bert_config.json": {"max_seq_length": "9"}}, {}, "whole number"),
        ("Embedding", {"tokenizer.json": []}, {}, "tokenizer.json is not a tokenizer"),
        ("Embedding", {}, {"mask": "pixels"}, "takes input_ids and attention_mask"),
        ("Embedding", {}, {"output": "logits"}, "Check the task"),
        ("Rerank", {}, {}, "needs a cross-encoder"),
        ("Rerank", {LIBRARY: {"activation_fn": "my.Own"}}, {"output": "logits"}, "my.Own"),
        ("Rerank", {LIBRARY: PROMPT}, {"output": "logits"}, "default_prompt_name"),
    ],
)
async def test_what_cannot_be_honoured_is_refused_by_name(tmp_path, task, files, options, saying):
    with pytest.raises(Failure, match=saying):
        await ask(tiny.folder(tmp_path, files, **options), {}, task)


async def test_of_several_files_only_model_onnx_is_taken_without_asking(tmp_path):
    (tiny.folder(tmp_path) / "model.onnx").unlink()
    for name in "model_fp16", "model_int8":
        tiny.encoder(tmp_path / f"onnx/{name}.onnx", output="logits")
    with pytest.raises(Failure, match=r"onnx/model_fp16.onnx, onnx/model_int8.*artifact.include"):
        await ask(tmp_path, {})

    tiny.encoder(tmp_path / "onnx/model.onnx")
    await assert_embeds(tmp_path, tiny.embedding_of)

    (tmp_path / "tokenizer.json").unlink()
    with pytest.raises(Failure, match=r"needs tokenizer\.json"):
        await ask(tmp_path, {})


async def test_a_query_counts_once_for_each_document(tmp_path):
    folder = tiny.folder(tmp_path, output="logits")

    assert (await ask(folder, {"query": "a", "documents": []}, "Rerank"))["results"] == []
    with pytest.raises(InvalidRequest, match="once for each of the 1000 documents"):
        await ask(folder, {"query": "a " * 50_000, "documents": ["b"] * 1000}, "Rerank")


def test_a_server_of_other_models_does_not_import_the_tokenizers():
    code = "import sys, npuserve_runtime.pool.process; sys.exit('tokenizers' in sys.modules)"

    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
