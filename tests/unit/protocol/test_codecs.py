"""What Triton's client encodes comes back, through our codecs, as the same tensor."""

import json

import numpy as np
import pytest
import tritonclient.grpc as grpc_client
import tritonclient.http as http_client
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from tritonclient.grpc import service_pb2

from npuserve_runtime.backends.datatypes import DTYPES
from npuserve_runtime.models.signature import Signature, TensorSpec
from npuserve_runtime.protocol import grpc_codec, http_codec
from npuserve_runtime.protocol.schema import Schema

quick = settings(derandomize=True, deadline=None, max_examples=12, database=None)
shapes = st.tuples(st.integers(1, 3), st.integers(1, 4))


def echo(datatype, dims=(-1,), labels=(), batched=True):
    inputs, outputs = (
        (TensorSpec("x", datatype, dims),),
        (TensorSpec("y", datatype, dims, labels=labels),),
    )
    return Schema("m", "1", Signature(inputs, outputs, batched), max_rows=4)


def tensors(datatype, text=False):
    if datatype == "BYTES":
        elements = st.text(max_size=5).map(str.encode) if text else st.binary(max_size=5)
        return arrays(object, shapes, elements=elements)
    if datatype == "BF16":
        return arrays(np.uint16, shapes).map(lambda bits: bits.view(DTYPES["BF16"]))
    return arrays(DTYPES[datatype], shapes)


def over_http(schema, body, json_length=None):
    header = None if json_length is None else str(json_length).encode()
    request = http_codec.decode_request(schema, body, header)
    assert request.inputs["x"].dtype == schema.signature.inputs[0].dtype
    assert request.inputs["x"].flags.aligned
    reply, length = http_codec.encode_response(schema, request, {"y": request.inputs["x"]})
    return http_client.InferenceServerClient.parse_response_body(reply, header_length=length)


def over_grpc(schema, message):
    request = grpc_codec.decode_request(schema, message)
    reply = grpc_codec.encode_response(schema, request, {"y": request.inputs["x"]})
    return grpc_client.InferResult(service_pb2.ModelInferResponse.FromString(reply))


def http_request(datatype, array, binary, **output):
    tensor = http_client.InferInput("x", list(array.shape), datatype)
    tensor.set_data_from_numpy(array, binary_data=binary)
    requested = http_client.InferRequestedOutput("y", binary_data=binary, **output)
    return http_client.InferenceServerClient.generate_request_body([tensor], [requested], "id-7")


def assert_same_bits(actual, expected):
    assert actual.shape == expected.shape
    if expected.dtype == object:
        assert actual.tolist() == expected.tolist()
    else:
        assert actual.tobytes() == expected.tobytes()


@pytest.mark.parametrize("datatype", DTYPES)
@quick
@given(st.data())
def test_binary_tensors_keep_every_bit_on_both_protocols(datatype, data):
    array = data.draw(tensors(datatype))
    result = over_http(echo(datatype), *http_request(datatype, array, binary=True))
    assert_same_bits(result.as_numpy("y"), array)
    assert result.get_response()["id"] == "id-7"

    tensor = grpc_client.InferInput("x", array.shape, datatype).set_data_from_numpy(array)
    message = service_pb2.ModelInferRequest(
        id="id-7", inputs=[tensor._get_tensor()], raw_input_contents=[tensor._get_content()]
    )
    result = over_grpc(echo(datatype), message)
    assert_same_bits(result.as_numpy("y"), array)
    assert result.get_response().id == "id-7"


@pytest.mark.parametrize("datatype", [name for name in DTYPES if name != "BF16"])
@quick
@given(st.data())
def test_json_keeps_every_value(datatype, data):
    array = data.draw(tensors(datatype, text=True))
    result = over_http(echo(datatype), *http_request(datatype, array, binary=False)).as_numpy("y")
    if datatype == "BYTES":
        assert [text.encode() for text in result.flat] == list(array.flat)
    else:
        np.testing.assert_array_equal(result, array, strict=True)


def test_json_keeps_infinity_apart_from_nan():
    array = np.array([[np.nan, np.inf, -np.inf, 0.1]], np.float32)
    result = over_http(echo("FP32"), *http_request("FP32", array, binary=False))
    np.testing.assert_array_equal(result.as_numpy("y"), array)


@pytest.mark.parametrize(
    ("datatype", "field", "values"),
    [
        ("BOOL", "bool_contents", [True, False]),
        ("INT8", "int_contents", [-128, 127]),
        ("INT16", "int_contents", [-(2**15), 1]),
        ("INT32", "int_contents", [-(2**31), 1]),
        ("INT64", "int64_contents", [-(2**63), 1]),
        ("UINT8", "uint_contents", [255, 0]),
        ("UINT16", "uint_contents", [2**16 - 1, 0]),
        ("UINT32", "uint_contents", [2**32 - 1, 0]),
        ("UINT64", "uint64_contents", [2**64 - 1, 0]),
        ("FP32", "fp32_contents", [0.5, -2.0]),
        ("FP64", "fp64_contents", [0.1, 1e300]),
        ("BYTES", "bytes_contents", [b"a\0", b""]),
    ],
)
def test_typed_grpc_contents(datatype, field, values):
    tensor = {"name": "x", "datatype": datatype, "shape": [1, 2], "contents": {field: values}}
    result = over_grpc(echo(datatype), service_pb2.ModelInferRequest(inputs=[tensor]))
    assert result.as_numpy("y").tolist() == [values]


@pytest.mark.parametrize(("shape", "data"), [([2, 2], [[1, 2], [3, 4]]), ([1, 0], [[]])])
def test_json_data_may_be_nested(shape, data):
    body = json.dumps({"inputs": [{"name": "x", "datatype": "INT8", "shape": shape, "data": data}]})
    assert over_http(echo("INT8"), body.encode()).as_numpy("y").tolist() == data


def test_a_body_without_json_is_one_row_of_the_only_input():
    raw = np.arange(6, dtype=np.int16).tobytes()
    result = over_http(echo("INT16", dims=(-1, 2)), raw, json_length=0)
    assert result.as_numpy("y").tolist() == [[[0, 1], [2, 3], [4, 5]]]
    assert over_http(echo("BYTES"), b"\xff\xd8", 0).as_numpy("y").tolist() == [[b"\xff\xd8"]]


def test_classification_gives_the_best_first_with_labels():
    scores = np.array([[0.1, 0.7, 0.2], [0.5, 0.0, 0.5]], np.float32)
    schema = echo("FP32", labels=("cat", "dog"))
    result = over_http(schema, *http_request("FP32", scores, binary=True, class_count=2))
    assert result.as_numpy("y").tolist() == [
        [b"0.700000:1:dog", b"0.200000:2"],
        [b"0.500000:0:cat", b"0.500000:2"],
    ]


def test_classification_of_unbatched_integers_is_cut_to_their_number():
    scores = np.array([0, 255, 7], np.uint8)
    request = http_request("UINT8", scores, binary=True, class_count=9)
    result = over_http(echo("UINT8", batched=False), *request)
    assert result.as_numpy("y").tolist() == [b"255:1", b"7:2", b"0:0"]


def json_echo(datatype, data, **fields):
    tensor = {"name": "x", "datatype": datatype, "shape": [1, len(data)], "data": data}
    schema = echo(datatype)
    request = http_codec.decode_request(schema, json.dumps({"inputs": [tensor]} | fields).encode())
    reply, _ = http_codec.encode_response(schema, request, {"y": request.inputs["x"]})
    return request.inputs["x"], json.loads(reply)


@pytest.mark.parametrize("datatype", ["FP16", "BF16"])
def test_json_carries_every_half_precision_value(datatype):
    every = np.arange(1 << 16, dtype=np.uint16).view(DTYPES[datatype])
    with np.errstate(invalid="ignore"):
        values = every.astype(np.float64)
    _, reply = json_echo(datatype, values.tolist())
    array, _ = json_echo(datatype, reply["outputs"][0]["data"])
    np.testing.assert_array_equal(array[0].astype(np.float64), values)


@pytest.mark.parametrize(("datatype", "step"), [("FP16", 2**-10), ("BF16", 2**-7)])
def test_a_half_precision_value_is_rounded_once(datatype, step):
    array, _ = json_echo(datatype, [1 + step / 2, 1 + step / 2 + 2**-40])
    assert array.astype(float).tolist() == [[1, 1 + step]]


def test_a_field_that_is_null_is_absent():
    nulls = {"id": None, "parameters": None, "outputs": None}
    assert json_echo("INT8", [1], **nulls)[1] == json_echo("INT8", [1])[1]

    unset = dict.fromkeys(["timeout", "binary_data", "binary_data_output", "classification"])
    unset |= {"shared_memory_region": None, "content_type": None}
    tensor = {"name": "x", "datatype": "INT8", "shape": [1, 1], "data": None}
    document = {
        "parameters": unset,
        "inputs": [tensor | {"parameters": unset | {"binary_data_size": 1}}],
        "outputs": [{"name": "y", "parameters": unset}],
    }
    text = json.dumps(document).encode()
    assert over_http(echo("INT8"), text + b"\7", len(text)).get_output("y")["data"] == [7]


@pytest.mark.parametrize("kind", [bytes, bytearray, memoryview])
def test_an_aligned_binary_tensor_is_not_copied(kind):
    array = np.arange(10_000, dtype=np.float32).reshape(1, -1)
    body, length = http_request("FP32", array, binary=True)
    padding = -length % 4
    body = kind(b" " * padding + body)
    request = http_codec.decode_request(echo("FP32"), body, b"%d" % (length + padding))
    assert np.shares_memory(request.inputs["x"], np.frombuffer(body, np.uint8))
    assert_same_bits(over_http(echo("FP32"), body, length + padding).as_numpy("y"), array)
