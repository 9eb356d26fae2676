import gzip
import json
import random
import zlib

import numpy as np
import pytest
from google.protobuf.message import DecodeError
from tritonclient.grpc import service_pb2

from npuserve_runtime.models.signature import Signature, TensorSpec
from npuserve_runtime.protocol import grpc_codec, http_codec
from npuserve_runtime.protocol.compression import decompress, reply_encoding
from npuserve_runtime.protocol.errors import InvalidRequest, TooLarge, Unsupported
from npuserve_runtime.protocol.grpc_framing import MessageReader, frame, unframe
from npuserve_runtime.protocol.schema import Schema


def schema(datatype="INT8", dims=(2,)):
    inputs = TensorSpec("x", datatype, dims), TensorSpec("extra", "BYTES", (-1,), optional=True)
    outputs = (TensorSpec("y", "FP32", (2,)),)
    return Schema("m", "1", Signature(inputs, outputs, batched=True), max_rows=4)


def tensor(**fields):
    return {"name": "x", "datatype": "INT8", "shape": [1, 2], "data": [1, 2]} | fields


def refusal(document, model=None, binary=None):
    text = document if isinstance(document, bytes) else json.dumps(document).encode()
    length = None if binary is None else b"%d" % len(text)
    with pytest.raises(InvalidRequest) as caught:
        http_codec.decode_request(model or schema(), text + (binary or b""), length)
    return str(caught.value)


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"datatype": "INT16"}, "expects INT8"),
        ({"datatype": ["INT8"]}, "expects INT8"),
        ({"shape": [1, 3]}, "expected [-1, 2], got [1, 3]"),
        ({"shape": [2]}, "unexpected shape"),
        ({"shape": []}, "unexpected shape"),
        ({"shape": [1.0, 2]}, "whole numbers"),
        ({"shape": [True, 2]}, "whole numbers"),
        ({"shape": None}, "needs a shape"),
        ({"shape": [0, 2], "data": []}, "has 0 rows"),
        ({"shape": [-1, 2]}, "has -1 rows"),
        ({"shape": [5, 2], "data": [0] * 10}, "from 1 to 4"),
        ({"data": [1]}, "has 1 elements"),
        ({"data": [1, 2, 3]}, "has 3 elements"),
        ({"data": None}, "needs an array"),
        ({"data": [[1], 2]}, "unequal shapes"),
        ({"shape": [2, 2], "data": [[1, 2, 3], [4]]}, "unequal shapes"),
        ({"shape": [3, 2], "data": [[1, 2, 3], [4, 5, 6]]}, "nested as [2, 3]"),
        ({"data": [[1], [2]]}, "nested as [2, 1], but its shape is [1, 2]"),
        ({"data": [[[1], [2]]]}, "nested as [1, 2, 1]"),
        ({"parameters": []}, "must be an object"),
        ({"parameters": {"binary_data_size": 2}}, "both data and binary_data_size"),
        ({"parameters": {"shared_memory_region": "r"}}, "shared memory"),
    ],
)
def test_a_bad_tensor_is_named(fields, words):
    message = refusal({"inputs": [tensor(**fields)]})
    assert "'x'" in message
    assert words in message


@pytest.mark.parametrize(
    ("datatype", "value"),
    [
        *[("INT8", value) for value in (128, -129, 1.5, 1.0, True, "1", None, {}, float("nan"))],
        ("UINT8", -1),
        ("INT64", 2**63),
        ("UINT64", 2**64),
        ("FP32", 1e39),
        ("FP32", True),
        ("FP32", "1.0"),
        ("FP64", None),
        ("BOOL", 1),
        ("BYTES", 1),
        ("FP16", 65520),
        ("FP16", True),
        ("BF16", 3.4e38),
        ("BF16", -1e300),
    ],
)
def test_a_value_is_never_cast(datatype, value):
    request = {"inputs": [tensor(datatype=datatype, data=[value, value])]}
    message = refusal(request, schema(datatype))
    assert "'x'" in message
    assert datatype in message


@pytest.mark.parametrize(
    ("document", "words"),
    [
        (b"", "not valid JSON"),
        (b'{"inputs": [', "not valid JSON"),
        (b"\xff NaN", "not valid JSON"),
        (b"[" * 100_000 + b"NaN", "not valid JSON"),
        (b'{"id": "\\ud800", "NaN": NaN}', "not valid JSON"),
        (b'{"inputs": [1e999, NaN]}', "not valid JSON"),
        ([], "JSON object"),
        ({}, "needs inputs"),
        ({"inputs": []}, "missing input 'x'"),
        ({"inputs": [7]}, "with a name"),
        ({"inputs": [tensor(name="z")]}, "input 'z' for model 'm'; its inputs are x, extra"),
        ({"inputs": [tensor(), tensor()]}, "'x' is given twice"),
        (
            {"inputs": [tensor(), tensor(name="extra", datatype="BYTES", shape=[2, 1])]},
            "'extra' has 2 rows, but input 'x' has 1",
        ),
        ({"inputs": [tensor()], "id": 7}, "id must be a string"),
        ({"inputs": [tensor()], "parameters": {"timeout": -1}}, "timeout"),
        ({"inputs": [tensor()], "parameters": {"binary_data_output": 1}}, "true or false"),
        ({"inputs": [tensor()], "outputs": {}}, "outputs must be an array"),
        ({"inputs": [tensor()], "outputs": [{"name": "z"}]}, "output 'z'"),
        ({"inputs": [tensor()], "outputs": [{"name": "y"}] * 2}, "'y' is asked for twice"),
        (
            {
                "inputs": [tensor()],
                "outputs": [{"name": "y", "parameters": {"classification": -1}}],
            },
            "'y': classification",
        ),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_bad_request_says_what_is_wrong(document, words):
    assert words in refusal(document)


@pytest.mark.parametrize("shape", [[1, 0, 2**62], [1, 0, 2**63], [1, -2, -1]])
def test_an_impossible_shape_that_agrees_with_the_data(shape):
    data = [1, 2] if shape[1] else []
    assert "'x'" in refusal({"inputs": [tensor(shape=shape, data=data)]}, schema("INT8", (-1, -1)))


@pytest.mark.parametrize(
    ("datatype", "size", "binary", "words"),
    [
        ("INT8", 2, b"\1", "1 bytes of binary data are left"),
        ("INT8", 2, b"\1\2\3", "1 bytes of binary data are left after"),
        ("INT8", 3, b"\1\2\3", "needs 2"),
        ("INT8", -1, b"\1\2", "binary_data_size -1"),
        ("BOOL", 2, b"\1\2", "other than 0 and 1"),
        ("BYTES", 5, b"\1\0\0\0a", "has 1 elements"),
        ("BYTES", 7, b"\1\0\0\0a\0\0", "cut short"),
        ("BYTES", 5, b"\xff\xff\xff\xffa", "cut short"),
        ("BYTES", 12, bytes(12), "data left after 2 elements"),
    ],
)
def test_bad_binary_data(datatype, size, binary, words):
    entry = tensor(datatype=datatype, parameters={"binary_data_size": size})
    del entry["data"]
    message = refusal({"inputs": [entry]}, schema(datatype), binary)
    assert "'x'" in message
    assert words in message


@pytest.mark.parametrize("length", [b"-1", b"x", b"", b"3", b"9" * 5000], ids=lambda text: text[:4])
def test_a_bad_json_length(length):
    with pytest.raises(InvalidRequest, match="Inference-Header-Content-Length"):
        http_codec.decode_request(schema(), b"{}", length)


@pytest.mark.parametrize(
    ("contents", "raw", "words"),
    [
        ({"int_contents": [1, 300]}, [], "300, which does not fit INT8"),
        ({"int_contents": [1]}, [], "has 1 elements"),
        ({"fp32_contents": [1, 2]}, [], "belongs in int_contents"),
        ({"int_contents": [1, 2]}, [b"\1\2"], "as well as"),
        ({}, [b"\1"], "has 1 bytes"),
        ({}, [b"\1\2", b"\1\2"], "2 raw_input_contents for 1 inputs"),
    ],
)
def test_bad_grpc_contents(contents, raw, words):
    entry = {"name": "x", "datatype": "INT8", "shape": [1, 2], "contents": contents}
    message = service_pb2.ModelInferRequest(inputs=[entry], raw_input_contents=raw)
    with pytest.raises(InvalidRequest, match=words) as caught:
        grpc_codec.decode_request(schema(), message)
    assert "'x'" in str(caught.value)


def test_the_size_limit_counts_after_decompression():
    assert decompress(gzip.compress(bytes(1000)), b"gzip", limit=1000) == bytes(1000)
    with pytest.raises(TooLarge, match="1000 bytes"):
        decompress(zlib.compress(bytes(1001)), b"deflate", limit=1000)


@pytest.mark.parametrize(
    "data",
    [b"", b"plain", gzip.compress(b"a")[:-1], gzip.compress(b"a") + b"b"],
    ids=["empty", "not compressed", "cut short", "trailing bytes"],
)
def test_broken_compression(data):
    with pytest.raises(InvalidRequest, match="gzip"):
        decompress(data, b"gzip", limit=1000)


def test_an_unknown_encoding():
    with pytest.raises(Unsupported, match="'br'"):
        decompress(b"", b"br", limit=1000)


@pytest.mark.parametrize(
    ("accepted", "chosen"),
    [
        (b"gzip, deflate, br", b"gzip"),
        (b"gzip;q=0.5, Deflate", b"deflate"),
        (b"gzip;q=0", None),
        (b"br, gzip;q=x", None),
    ],
)
def test_the_reply_encoding(accepted, chosen):
    assert reply_encoding(accepted, bytes(1 << 20)) == chosen


@pytest.mark.parametrize("body", [b"", b"\0\0", frame(b"abc")[:-1], frame(b"a") * 2])
def test_a_unary_call_holds_one_whole_message(body):
    with pytest.raises(InvalidRequest):
        unframe(body)


def test_a_streamed_message_is_refused_by_its_announced_length():
    reader = MessageReader(limit=3)
    reader.unread += frame(b"abc") + frame(b"abcd")[:5]
    assert reader.next_message() == (False, b"abc")
    with pytest.raises(TooLarge):
        reader.next_message()


# Fuzzing: a damaged request is answered or refused, and nothing else.

ODD_VALUES = [None, True, -1, 0, 3, 2**31, 2**64 - 1, 10**30, 1.5, float("inf"), "", "x", "\0é"]
ODD_VALUES += ["BYTES", [], [[]], [0], [[1], [2]], [-1, -2], {}, {"name": "y"}]
OUTPUTS = {"y": np.zeros((1, 2), np.float32)}
ROUNDS = 3000


def damage_json(value, chance):
    if chance.random() < 0.04:
        return chance.choice(ODD_VALUES)
    if isinstance(value, dict):
        kept = [name for name in value if chance.random() > 0.02]
        return {name: damage_json(value[name], chance) for name in kept}
    return [damage_json(each, chance) for each in value] if isinstance(value, list) else value


def damage_bytes(data, chance):
    data = bytearray(data)
    for _ in range(chance.choice([0, 1, 1, 2])):
        start = chance.randrange(len(data))
        data[start : start + chance.randrange(3)] = chance.randbytes(chance.randrange(3))
    return bytes(data)


def test_fuzzed_http_requests():
    chance, model, answered = random.Random(0), schema(dims=(-1,)), 0
    extra = {"name": "extra", "datatype": "BYTES", "shape": [1, 1]}
    document = {
        "id": "a",
        "parameters": {"timeout": 5, "binary_data_output": True},
        "inputs": [tensor(), extra | {"parameters": {"binary_data_size": 5}}],
        "outputs": [{"name": "y", "parameters": {"classification": 1, "binary_data": False}}],
    }
    for _ in range(ROUNDS):
        text = json.dumps(damage_json(document, chance)).encode()
        body = damage_bytes(text + b"\1\0\0\0a", chance)
        try:
            request = http_codec.decode_request(model, body, b"%d" % len(text))
        except InvalidRequest:
            continue
        answered += bool(http_codec.encode_response(model, request, OUTPUTS))
    assert 0 < answered < ROUNDS


def test_fuzzed_grpc_requests():
    chance, model, answered = random.Random(0), schema(dims=(-1,)), 0
    entries = [
        {"name": "x", "datatype": "INT8", "shape": [1, 2]},
        {"name": "extra", "datatype": "BYTES", "shape": [1, 1]},
    ]
    contents = [{"int_contents": [1, 2]}, {"bytes_contents": [b"a"]}]
    shared = {
        "id": "a",
        "parameters": {"timeout": {"int64_param": 5}},
        "outputs": [{"name": "y", "parameters": {"classification": {"int64_param": 1}}}],
    }
    typed = [entry | {"contents": own} for entry, own in zip(entries, contents, strict=True)]
    originals = [
        service_pb2.ModelInferRequest(**shared, **fields).SerializeToString()
        for fields in (
            {"inputs": typed},
            {"inputs": entries, "raw_input_contents": [b"\1\2", b"\1\0\0\0a"]},
        )
    ]
    for _ in range(ROUNDS):
        data = damage_bytes(chance.choice(originals), chance)
        try:
            message = service_pb2.ModelInferRequest.FromString(data)
            request = grpc_codec.decode_request(model, message)
        except (DecodeError, InvalidRequest):
            continue
        answered += bool(grpc_codec.encode_response(model, request, OUTPUTS))
    assert 0 < answered < ROUNDS
