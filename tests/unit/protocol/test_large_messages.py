"""A message over 1 MiB is read and written in slices: to the same result, and within limits."""

import base64
import codecs
import json
import random
import tracemalloc

import numpy as np
import pytest
from tritonclient.grpc import service_pb2

from npuserve_runtime.models.signature import Signature, TensorSpec
from npuserve_runtime.protocol import grpc_codec, http_codec, v1_codec
from npuserve_runtime.protocol.base64_text import from_base64, to_base64
from npuserve_runtime.protocol.errors import InvalidRequest
from npuserve_runtime.protocol.schema import InferRequest, RequestedOutput, Schema, is_large_reply
from npuserve_runtime.sdk import bounded_json

MIB = 1 << 20
PADDING = b" " * MIB
Request = service_pb2.ModelInferRequest
numbers = np.random.default_rng(0)


def model(datatype, rank=2, names="x"):
    specs = tuple(TensorSpec(name, datatype, (-1,) * (rank - 1)) for name in names)
    return Schema("m", "1", Signature(specs, specs, batched=True), max_rows=MIB)


def body(datatype, shape, data):
    head = json.dumps({"name": "x", "datatype": datatype, "shape": shape})[:-1].encode()
    return b'{"inputs": [%b, "data": %b}]}' % (head, data)


def array_of(element, count):
    return b"[%b]" % b",".join([element] * count)


def outcome(decode):
    try:
        array = decode().inputs["x"]
    except InvalidRequest:
        return "refused"
    return array.shape, array.tolist() if array.dtype == object else array.tobytes()


def over_grpc(schema, data):
    return grpc_codec.decode_request(schema, grpc_codec.parse(Request, data))


@pytest.mark.parametrize("indent", [None, 1])
@pytest.mark.parametrize("nesting", [(-1,), (2, -1), (2, 200, 200, 3)])
def test_pixels_flat_or_nested(nesting, indent):
    pixels = numbers.integers(0, 256, (2, 200, 200, 3), np.uint8)
    data = json.dumps(pixels.reshape(nesting).tolist(), indent=indent).encode()
    text = codecs.BOM_UTF8 + body("UINT8", pixels.shape, data + PADDING)
    request = http_codec.decode_request(model("UINT8", 4), memoryview(text))
    np.testing.assert_array_equal(request.inputs["x"], pixels, strict=True)


def test_numbers_never_become_objects_all_at_once():
    count = MIB
    text = body("FP32", [1, count], array_of(b"0.5", count))
    tracemalloc.start()
    try:
        request = http_codec.decode_request(model("FP32"), text)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert request.inputs["x"].sum() == count / 2
    assert peak < 4 * len(text)


def test_punctuation_in_a_text_is_not_counted():
    texts = ['\\"[{,:' * 400_000 + "\\", '": [' + "1," * 1000 + "1] NaN é"]
    text = body("BYTES", [1, 2], json.dumps(texts).encode())
    request = http_codec.decode_request(model("BYTES"), text)
    assert [each.decode() for each in request.inputs["x"][0]] == texts
    assert bounded_json.loads(text) == json.loads(text)


def test_damaged_json_fares_the_same_in_a_large_body():
    chance, schema, answered = random.Random(0), model("FP32", 3), 0
    pieces = [b"", b"", b"[", b"]", b",", b"[]", b"],[", b" ", b"1", b"NaN", b"-Infinity", b"true"]
    pieces += [b'"', b'"a"', b"{}", b":", b"1e99"]
    for _ in range(150):
        shape = chance.choice([(2, 60, 2), (1, 1, 200), (120, 1, 1), (1, 2, 2)])
        data = bytearray(json.dumps(np.full(shape, 1.5).tolist()).encode())
        for _ in range(chance.randrange(3)):
            at = chance.randrange(len(data))
            data[at : at + chance.randrange(4)] = chance.choice(pieces)
        small = body("FP32", shape, data)
        expected = outcome(lambda text=small: http_codec.decode_request(schema, text))
        large = small + PADDING
        assert outcome(lambda text=large: http_codec.decode_request(schema, text)) == expected
        answered += expected != "refused"
    assert 0 < answered < 150


@pytest.mark.parametrize("rows", [b"[1[,2]]", b"[[1,]2]", b"[[1],[2,3]]", b"[[1,2]", b"[[1 2]]"])
def test_brackets_out_of_place_are_refused(rows):
    text = body("INT8", [200, 1, 2], array_of(rows, 200) + PADDING)
    with pytest.raises(InvalidRequest):
        http_codec.decode_request(model("INT8", 3), text)


def test_non_finite_numbers_cannot_slip_past_the_limit():
    with pytest.raises(InvalidRequest, match="comma is missing"):
        http_codec.decode_request(model("FP32"), b"NaN" * MIB)


@pytest.mark.parametrize("element", [b"[]", b"{}", b'""', b'{"a":0}', b"[" * 50 + b"]" * 50])
def test_a_flood_of_json_values_is_refused(element):
    flood = array_of(element, 5 * MIB // len(element))
    limit = f"limit of {MIB} "
    for text in body("FP32", [1, 1], flood), b'{"other": [NaN, %b]}' % flood:
        with pytest.raises(InvalidRequest, match=limit):
            http_codec.decode_request(model("FP32"), text)
    with pytest.raises(InvalidRequest, match=limit):
        v1_codec.decode_request(model("FP32"), b'{"instances": %b}' % flood)


@pytest.mark.parametrize(
    ("element", "count", "words"),
    [
        (b"[]", 2 * MIB, "2097152 strings, arrays and objects"),
        (b'""', 2 * MIB + 1, "2097152 strings"),
        (b"0", 8 * MIB, "8388608 values"),
        (b"[" * 100_000, 1, "nested too deeply"),
    ],
    ids=["arrays", "strings", "numbers", "depth"],
)
def test_a_handler_is_not_handed_a_flood(element, count, words):
    with pytest.raises(ValueError, match=words):
        bounded_json.loads(b"[" + (element + b",") * (count - 1) + element + b"]")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_handler_gets_what_the_standard_parser_gives(encoding):
    document = {"∢": [1, 2.5, float("inf"), 10**30, None, {"b": "," * MIB}]}
    assert bounded_json.loads(json.dumps(document, ensure_ascii=False).encode(encoding)) == document


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "utf-32-be"])
@pytest.mark.parametrize("strings", [0, 300_000])
def test_a_handler_gets_surrogates_and_many_strings_alike(encoding, strings):
    document = ["a😀\ud800é" * 110_000, {"b": [-1, 2e3, True, float("inf")]}, *["c"] * strings]
    text = json.dumps(document, ensure_ascii=False).encode(encoding, "surrogatepass")
    assert bounded_json.loads(text) == json.loads(text) == document
    with pytest.raises(ValueError, match=r"decode|Expecting"):
        bounded_json.loads(text[:-1])


def test_long_binary_outputs_are_joined_in_order():
    schema = model("UINT8", names="xy")
    outputs = {name: numbers.integers(0, 256, (1, 17 * MIB + 1), np.uint8) for name in "xy"}
    raw = [array.tobytes() for array in outputs.values()]
    request = InferRequest({}, schema.all_outputs[True])
    reply, length = http_codec.encode_response(schema, request, outputs)
    assert len(json.loads(reply[:length])["outputs"]) == 2
    assert reply[length:] == b"".join(raw)
    reply = grpc_codec.encode_response(schema, request, outputs)
    assert service_pb2.ModelInferResponse.FromString(reply).raw_output_contents == raw


def test_a_long_text_is_written_across_its_slices():
    schema, text = model("BYTES"), 'a😀"\n\\é\1' * 300_000
    request = InferRequest({}, schema.all_outputs[False])
    whole, cut = (np.array([[each]], object) for each in (text.encode(), text.encode()[:-2]))
    reply, _ = http_codec.encode_response(schema, request, {"x": whole})
    assert json.loads(reply)["outputs"][0]["data"] == [text]
    with pytest.raises(InvalidRequest, match="not UTF-8"):
        http_codec.encode_response(schema, request, {"x": cut})
    reply, _ = v1_codec.encode_response(schema, request, {"x": cut})
    assert base64.b64decode(json.loads(reply)["outputs"][0][0]["b64"]) == cut[0, 0]


def test_large_instances_come_back_as_they_went():
    values = numbers.integers(0, 1000, (2, 500, 130)) / 4
    values[0, 7, :3] = np.nan, np.inf, -np.inf
    rows = [{"x": x, "y": y} for x, y in zip(*values.tolist(), strict=True)]
    # Short enough to be parsed with the rest, where the other rows stay text.
    rows[3]["y"] = [0] * 130
    schema = model("FP32", names="xy")
    request = v1_codec.decode_request(schema, json.dumps({"instances": rows}).encode() + PADDING)
    reply, _ = v1_codec.encode_response(schema, request, request.inputs)
    values[1, 3] = 0
    predictions = json.loads(reply)["predictions"]
    np.testing.assert_array_equal([[row[name] for row in predictions] for name in "xy"], values)

    rows[9]["x"].pop()
    with pytest.raises(InvalidRequest, match="unequal shapes"):
        v1_codec.decode_request(schema, json.dumps({"instances": rows}).encode() + PADDING)


@pytest.mark.parametrize("shape", [(2, 40_000), (300, 50, 3)])
def test_a_large_strided_output_keeps_its_nesting(shape):
    array = numbers.integers(0, 9, shape[::-1]).T
    schema = model("INT64", len(shape))
    request = InferRequest({}, schema.all_outputs[False])
    reply, _ = v1_codec.encode_response(schema, request, {"x": array})
    assert json.loads(reply) == {"outputs": array.tolist()}
    reply = grpc_codec.encode_response(schema, request, {"x": array})
    assert service_pb2.ModelInferResponse.FromString(reply).raw_output_contents == [array.tobytes()]


def test_long_base64():
    data = numbers.bytes(2 * MIB)
    assert to_base64(data) == base64.b64encode(data).decode()
    assert from_base64(base64.encodebytes(data).decode()) == data
    with pytest.raises(ValueError, match="padding"):
        from_base64(to_base64(data[: (9 << 16) - 1]) + "AAAA")


@pytest.mark.parametrize(
    ("datatype", "field", "values"),
    [
        ("INT64", "int64_contents", lambda: (numbers.integers(-9, 1 << 20, 400_000)).tolist()),
        ("FP32", "fp32_contents", lambda: list(map(float, range(300_001)))),
        ("BYTES", "bytes_contents", lambda: [b"", b"a" * MIB, *[b"%d" % n for n in range(30_000)]]),
    ],
)
def test_large_typed_contents(datatype, field, values):
    values = values()
    tensor = {"name": "x", "datatype": datatype, "shape": [1, len(values)]}
    message = Request(id="7", inputs=[tensor | {"contents": {field: values}}])
    assert message.ByteSize() > MIB
    request = over_grpc(model(datatype), message.SerializeToString())
    assert (request.id, request.inputs["x"].tolist()) == ("7", [values])


def test_a_damaged_message_fares_the_same_when_it_is_large():
    chance, answered = random.Random(0), 0
    tensor = {"name": "x", "datatype": "INT32", "shape": [1, 3]}
    typed = Request(id="a", inputs=[tensor | {"contents": {"int_contents": [1, -1, 300]}}])
    filler = {"name": "y", "datatype": "BYTES", "shape": [1, 1]}
    specs = TensorSpec("x", "INT32", (3,)), TensorSpec("y", "BYTES", (1,))
    schema = Schema("m", "1", Signature(specs, specs, batched=True), max_rows=4)
    small, large = (
        Request(inputs=[filler | {"contents": {"bytes_contents": [text]}}]).SerializeToString()
        for text in (b"", PADDING)
    )
    for _ in range(300):
        data = bytearray(typed.SerializeToString())
        data[chance.randrange(len(data))] = chance.randrange(256)
        expected = outcome(lambda data=data: over_grpc(schema, small + data))
        assert outcome(lambda data=data: over_grpc(schema, large + data)) == expected
        answered += expected != "refused"
    assert 0 < answered < 300


@pytest.mark.parametrize(
    "fields",
    [
        lambda: {"inputs": [{"shape": [0] * MIB}]},
        lambda: {"outputs": [{"name": "x" * 100}] * 11_000},
        lambda: {"inputs": [{"parameters": {f"{n:100}": {} for n in range(11_000)}}]},
    ],
)
def test_all_but_the_contents_of_a_message_is_limited(fields):
    with pytest.raises(InvalidRequest, match=f"limit of {MIB} bytes"):
        grpc_codec.parse(Request, Request(**fields()).SerializeToString())


def test_only_a_request_for_inference_may_be_large():
    data = service_pb2.ModelReadyRequest(name="m" * MIB).SerializeToString()
    with pytest.raises(InvalidRequest, match=f"limit of {MIB} bytes"):
        grpc_codec.parse(service_pb2.ModelReadyRequest, data)


@pytest.mark.parametrize(
    ("datatype", "count", "contents", "words"),
    [
        ("INT64", 20 * MIB, lambda: {"int64_contents": [-1] * 110_000}, "send raw_input_contents"),
        ("BYTES", MIB + 1, lambda: {"bytes_contents": [PADDING]}, f"limit of {MIB} BYTES"),
        ("BYTES", MIB + 1, None, f"limit of {MIB} BYTES"),
    ],
)
def test_a_tensor_that_would_outgrow_its_message(datatype, count, contents, words):
    message = Request(inputs=[{"name": "x", "datatype": datatype, "shape": [1, count]}])
    if contents:
        message.inputs[0].contents.CopyFrom(service_pb2.InferTensorContents(**contents()))
    else:
        message.raw_input_contents.append(bytes(4 * count))
    with pytest.raises(InvalidRequest, match=words):
        over_grpc(model(datatype), message.SerializeToString())


def test_classes_of_a_long_row_and_too_many_classes():
    schema, scores = model("UINT8"), np.zeros((1, MIB + 9), np.uint8)
    scores[0, [5, MIB + 1, MIB + 2]] = 7, 7, 8

    def classify(count):
        request = InferRequest({}, (RequestedOutput(schema.signature.outputs[0], False, count),))
        return json.loads(http_codec.encode_response(schema, request, {"x": scores})[0])

    assert classify(4)["outputs"][0]["data"] == [f"8:{MIB + 2}", "7:5", f"7:{MIB + 1}", "0:0"]
    with pytest.raises(InvalidRequest, match=f"limit of {MIB}"):
        classify(2 * MIB)


@pytest.mark.parametrize(
    ("datatype", "array", "classes", "large"),
    [
        ("FP32", np.zeros((1, 150_528)), 0, False),
        ("FP32", np.zeros((1, 150_528)), 5, True),
        ("FP32", np.zeros((2, 150_528)), 0, True),
        ("BYTES", np.array([[b"cat"]], object), 0, False),
        ("BYTES", np.array([[PADDING] * 5], object), 0, True),
    ],
)
def test_which_replies_leave_the_event_loop(datatype, array, classes, large):
    request = InferRequest({}, (RequestedOutput(TensorSpec("y", datatype, (-1,)), True, classes),))
    assert is_large_reply(request, {"y": array}) == large
