import json

import numpy as np
import pytest

from npuserve_runtime.models.signature import Signature, TensorSpec
from npuserve_runtime.protocol import v1_codec
from npuserve_runtime.protocol.errors import InvalidRequest
from npuserve_runtime.protocol.schema import Schema

X = TensorSpec("x", "FP32", (2,))
TEXT = TensorSpec("text", "BYTES", (1,))
COUNT = TensorSpec("count", "INT64", ())


def echo(document, *specs, batched=True, **outputs):
    schema = Schema("m", "1", Signature(specs, specs, batched), max_rows=4)
    request = v1_codec.decode_request(schema, json.dumps(document).encode())
    for spec in specs:
        assert request.inputs[spec.name].dtype == spec.dtype
    reply, _ = v1_codec.encode_response(schema, request, request.inputs | outputs)
    return json.loads(reply)


@pytest.mark.parametrize(
    ("specs", "instances", "predictions"),
    [
        ([X], [[1, 2.5], [3, 4]], [[1, 2.5], [3, 4]]),
        ([X], [{"x": [1, 2]}], [[1, 2]]),
        ([COUNT], [7, 8], [7, 8]),
        ([TEXT], ["é", {"b64": "aGk="}, {"b64": "/w=="}], [["é"], ["hi"], [{"b64": "/w=="}]]),
        ([TensorSpec("jpeg_bytes", "BYTES", ())], [{"b64": "aG\nk="}], [{"b64": "aGk="}]),
        (
            [X, COUNT],
            [{"x": [1, 2], "count": 3}, {"count": 6, "x": [4, 5]}],
            [{"x": [1, 2], "count": 3}, {"x": [4, 5], "count": 6}],
        ),
    ],
)
def test_each_instance_gets_a_prediction(specs, instances, predictions):
    document = {"instances": instances, "signature_name": "serving_default", "inputs": None}
    assert echo(document, *specs) == {"predictions": predictions}


def test_whole_tensors_are_answered_by_whole_tensors():
    assert echo({"inputs": [[1, 2]]}, X) == {"outputs": [[1, 2]]}
    columns = {"x": [[1, 2], [3, 4]], "count": [5, 6]}
    assert echo({"inputs": columns}, X, COUNT) == {"outputs": columns}
    assert echo({"inputs": 5}, COUNT, batched=False) == {"outputs": 5}


@pytest.mark.parametrize(
    ("dims", "instances"), [((2,), [[1, 2]]), ((1, 2), [[1, 2]]), ((2,), [1, 2]), ((), [1])]
)
def test_an_unbatched_model_takes_its_tensor_as_one_instance_or_as_rows(dims, instances):
    spec = TensorSpec("x", "FP32", dims)
    assert echo({"instances": instances}, spec, batched=False) == {"predictions": instances}


def test_an_output_that_has_no_rows_is_not_dealt_out():
    with pytest.raises(InvalidRequest, match="'x' has no row for each of the 2 instances"):
        echo({"instances": [1, 2]}, X, batched=False, x=np.zeros(3, np.float32))


@pytest.mark.parametrize(
    ("specs", "document", "words"),
    [
        ([X], {}, "either instances"),
        ([X], {"instances": [[1, 2]], "inputs": [[1, 2]]}, "either instances"),
        ([X], {"instances": []}, "at least one row"),
        ([X], {"instances": {"x": [1, 2]}}, "at least one row"),
        ([X], {"instances": [1, 2]}, "expected [-1, 2], got [2]"),
        ([X], {"instances": [[1, 2], [3]]}, "unequal shapes"),
        ([X], {"instances": [[1, "2"]]}, "not FP32"),
        ([X], {"instances": [[1, 2]] * 5}, "has 5 rows"),
        ([X], {"instances": [{"z": [1, 2]}]}, "input 'z'"),
        ([X], {"inputs": [{"name": "x", "data": [1, 2]}]}, "/v2/models/m/infer"),
        ([X, COUNT], {"instances": [[1, 2]]}, "by name: x, count"),
        ([X, COUNT], {"instances": [{"x": [1, 2]}]}, "missing input 'count'"),
        ([X, COUNT], {"instances": [{"x": [1, 2], "count": 1}, {"count": 1}]}, "instance 1"),
        ([TEXT], {"instances": [{"b64": "a!=="}]}, "BASE64"),
        ([TEXT], {"instances": [{"b64": 1}, 2]}, "BASE64"),
    ],
)
def test_a_bad_request_says_what_is_wrong(specs, document, words):
    with pytest.raises(InvalidRequest) as caught:
        echo(document, *specs)
    assert words in str(caught.value)
