"""Wrappers on the real `aiges` package, through a real server."""

import base64
import json
import signal
import subprocess
import sys

import numpy as np
import pytest
import requests
import tritonclient.grpc as grpc_client

from npuserve_runtime.contract.config import ServingConfig
from npuserve_runtime.contract.failure import Failure
from npuserve_runtime.engines.loader import load_artifact
from tests.support.athenaserving import aiges_python, digits_artifact, envelope
from tests.support.pipelines import outputs_of, post_texts
from tests.support.server import serving

# In the manner of the older releases. The parameter `mode` makes it commit one mistake or another.
OLD_STYLE = """
import os
try:
    from aiges_embed import Response, ResponseData
except ImportError:
    from aiges.dto import Response, ResponseData
from aiges.sdk import AudioBodyField, StringBodyField, StringParamField, WrapperBase
from aiges.types import *
from aiges.utils.log import log
from Neighbour import shout

class In:
    text = StringBodyField(key="text")
    mode = StringParamField(key="mode", maxLength=20)

class Out:
    accept1 = StringBodyField(key="loud")
    accept2 = AudioBodyField(key="sound")

class Base(WrapperBase):
    serviceId, version = "shout", "v2"
    requestCls, responseCls = In(), Out()

class Wrapper(Base):
    def wrapperInit(cls, config):
        cls.suffix = open("suffix.txt").read() + config.get("more", "")
        return 0

    def wrapperOnceExec(cls, params, reqData):
        mode = params.get("mode", "")
        if len(mode) > 20 or mode == "raise":
            raise ValueError("out of breath")
        if mode == "busy":
            from npuserve_runtime.sdk.errors import Busy
            raise Busy("no room for images")
        if mode == "crash":
            os.abort()
        response, item = Response(), ResponseData()
        item.key, item.type, item.status = "loud", DataText, Once
        item.data = memoryview((shout(reqData.get("text").data.decode()) + cls.suffix).encode())
        item.len = len(item.data)
        response.list = [item]
        if mode == "params":
            item.setData(repr(sorted(params.items())).encode())
        if mode == "both":
            response.list.append(ResponseData("sound", b"\\xff\\x00", 2, DataAudio))
        if mode == "append":
            response = Response()
            response.list.append(item)
        if mode == "binary":
            item.setData(b"\\xff")
        if mode == "twice":
            response.list *= 2
        for change in mode.split(","):
            name, _, value = change.partition("=")
            if value:
                setattr(item, name, int(value) if value.isdigit() else value)
        if mode == "code":
            return Response().response_err(7)
        return {"none": None, "dict": {}, "empty": Response()}.get(mode, response)

    def wrapperError(cls, ret):
        return "too hoarse" if ret == 7 else ""

    def wrapperFini(cls):
        log.info("the wrapper has finished")
        return 0
"""
TEXT = {"loud": "text"}


def write_wrapper(folder, source=OLD_STYLE):
    folder.mkdir(exist_ok=True)
    (folder / "wrapper.py").write_text(source)
    (folder / "Neighbour.py").write_text("shout = str.upper")
    (folder / "suffix.txt").write_text("!")
    return folder


def spec(**parameters):
    return {"runtime": {"python": str(aiges_python()), "parameters": parameters}}


@pytest.fixture(scope="module")
def shouter(tmp_path_factory):
    with serving(write_wrapper(tmp_path_factory.mktemp("shout")), spec(more="?")) as server:
        yield server


@pytest.fixture(scope="module")
def digits():
    with serving(digits_artifact(), spec()) as server:
        yield server


def shout(server, expect=TEXT, **params):
    body = envelope("shout", {"text": ("text", "hé".encode())}, expect, **params)
    return requests.post(f"{server.url}/v2/private/shout", json=body, timeout=120)


def read_digit(server, image, **params):
    expect = {"number": "text", "scores": "text"}
    body = envelope("digits", {"img": ("image", image)}, expect, **params)
    return requests.post(f"{server.url}/v1/private/digits", json=body, timeout=120)


def picture(digit):
    return (digits_artifact() / "wrapper" / "test_data" / f"{digit}.png").read_bytes()


def test_the_example_reads_digits_that_it_was_not_trained_on(digits):
    payloads = [read_digit(digits, picture(digit), top=2).json()["payload"] for digit in range(10)]
    assert sum(each["number"]["text"] == str(digit) for digit, each in enumerate(payloads)) >= 9
    assert len(json.loads(payloads[0]["scores"]["text"])) == 2


def test_the_example_answers_several_rows_over_grpc(digits):
    images = grpc_client.InferInput("img", [2, 1], "BYTES")
    images.set_data_from_numpy(np.array([[picture(0)], [picture(7)]], dtype=object))
    with grpc_client.InferenceServerClient(digits.grpc) as client:
        assert client.infer("m", [images]).as_numpy("number").tolist() == [[b"0"], [b"7"]]


def test_the_example_passes_aiges_own_self_test():
    command = [aiges_python(), "-B", "wrapper.py"]
    done = subprocess.run(command, cwd=digits_artifact() / "wrapper", capture_output=True)
    assert b"has been verified" in done.stderr


def test_an_undecodable_image_is_the_callers_fault(digits):
    reply = read_digit(digits, b"no image")
    assert (reply.status_code, reply.json()["header"]["code"]) == (400, 10001)
    assert "'img' cannot be decoded as an image" in reply.text
    assert post_texts(digits.url, img=["no image"]).status_code == 400
    assert "'top' is not a valid integer" in read_digit(digits, picture(1), top="many").text


def test_an_older_wrapper_answers_in_the_envelope(shouter):
    reply = shout(shouter).json()
    assert reply["header"] == {"code": 0, "sid": reply["header"]["sid"], "status": 3}
    assert reply["payload"] == {"loud": {"seq": "0", "status": "3", "text": "HÉ!?"}}
    both = shout(shouter, TEXT | {"sound": "audio"}, mode="both").json()["payload"]
    assert base64.b64decode(both["sound"]["audio"]) == b"\xff\x00"


def test_the_same_wrapper_answers_the_inference_protocol(shouter):
    outputs = outputs_of(post_texts(shouter.url, text=["a", "b"]))
    assert outputs == {"loud": ["A!?", "B!?"], "sound": ["", ""]}
    reply = post_texts(shouter.url, text=["a"], parameters=['{"mode": "code"}'])
    assert reply.status_code == 500
    assert "error code 7: too hoarse" in reply.text
    assert post_texts(shouter.url, text=["a"], parameters=["[]"]).status_code == 400


def test_a_large_envelope_is_answered_and_a_flood_of_values_is_refused(shouter):
    body = envelope("shout", {"text": ("text", b"a," * 1_000_000)}, TEXT)
    reply = requests.post(shouter.url, json=body, timeout=120).json()
    assert reply["payload"]["loud"]["text"] == "A," * 1_000_000 + "!?"
    reply = requests.post(shouter.url, json=body | {"more": [[]] * 600_000}, timeout=120)
    assert reply.status_code == 400
    assert "limit of 1048576 values" in reply.json()["header"]["message"]


def test_a_wrapper_that_finds_no_room_asks_for_a_retry(shouter):
    reply = shout(shouter, mode="busy")
    assert (reply.status_code, reply.json()["header"]["message"]) == (503, "no room for images")


def test_parameters_arrive_as_strings(shouter):
    text = shout(shouter, mode="params", n=1, on=True, unset=None).json()["payload"]["loud"]["text"]
    assert text == "[('mode', 'params'), ('n', '1'), ('on', 'true')]"


@pytest.mark.parametrize(
    ("mode", "code", "message"),
    [
        ("none", 10003, "returned None"),
        ("dict", 10003, "returned a dict, not a Response"),
        ("empty", 10003, "nothing in its list"),
        ("key=text", 10106, "undeclared output key 'text', where responseCls declares 'loud'"),
        ("len=1", 10004, "set the len of 'loud' to 1, but its data has 5 bytes"),
        ("key=text,len=1", 10106, "'sound'; and set the len of 'text' to 1"),
        ("type=2", 10004, "the type image, where responseCls declares text"),
        ("status=1", 10004, "the status 1"),
        ("data=words", 10004, "to a str, not to bytes"),
        ("append", 10106, "do not append"),
        ("twice", 10004, "more than once"),
        ("binary", 10004, "not UTF-8"),
        ("code", 7, "too hoarse"),
        ("raise", 10002, "ValueError: out of breath"),
        ("crash", 10002, "signal 6"),
    ],
)
def test_each_mistake_of_a_wrapper_is_named(shouter, mode, code, message):
    reply = shout(shouter, mode=mode)
    assert (reply.status_code, reply.json()["header"]["code"]) == (500, code)
    assert message in reply.json()["header"]["message"]
    assert reply.json()["payload"] is None
    assert shout(shouter).status_code == 200
    if mode == "raise":
        assert shouter.log().count(f"[{reply.headers['x-request-id']}] Traceback") == 1
        assert 'raise ValueError("out of breath")' in shouter.log()


@pytest.mark.parametrize(
    ("body", "code", "message"),
    [
        (b"{", 10000, "not JSON"),
        (b"[]", 10000, "must be a JSON object"),
        ({"parameter": {"shout": 1}}, 10000, "must be a JSON object"),
        ({}, 10001, "needs a payload"),
        ({"payload": {"txet": {}}}, 10001, "the wrapper takes 'text'"),
        ({"payload": {"text": "aGk="}}, 10001, "must be an object"),
        ({"payload": {"text": {"text": "hi there"}}}, 10001, "must be base64"),
        ({"payload": {"text": {"text": 5}}}, 10001, "must be base64"),
        ({"payload": {"text": {"text": "aGk=", "status": 0}}}, 10001, "only one-shot"),
        ({"payload": {"text": {"text": "/w=="}}}, 10001, "not UTF-8"),
        ({"payload": {"text": {"text": {"a": 1}}}}, 10106, "Set parameter.shout.loud to"),
        (envelope("shout", {"text": ("text", b"a")}, TEXT, mode="o" * 21), 10001, "21 characters"),
    ],
)
def test_a_bad_envelope_gets_a_400_and_its_code(shouter, body, code, message):
    data = body if isinstance(body, bytes) else json.dumps(body)
    reply = requests.post(shouter.url, data, timeout=120)
    assert (reply.status_code, reply.json()["header"]["code"]) == (400, code)
    assert message in reply.json()["header"]["message"]


def test_fini_runs_at_shutdown_and_the_artifact_is_left_as_it_was(tmp_path):
    folder = write_wrapper(tmp_path / "wrapper")
    with serving(tmp_path, spec()) as server:
        assert shout(server).status_code == 200
        server.process.send_signal(signal.SIGTERM)
        assert server.process.wait(120) == 0
        assert server.log().count("the wrapper has finished") == 1
    assert len(list(folder.iterdir())) == 3


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"")\n        return 0', '"")\n        return 7', "wrapperInit returned .* 7: too hoarse"),
        ('"")\n        return 0', '"")', "wrapperInit returned None"),
        ("suffix.txt", "gone.txt", "(?s)wrapperInit failed.*gone.txt"),
        ("from Neighbour", "from cv2", "No module named 'cv2'"),
        ("def wrapperOnceExec", "def wrapperWrite", "has no wrapperOnceExec"),
        ("class Wrapper", "class Other", "has no class Wrapper"),
    ],
)
def test_a_wrapper_that_cannot_start_says_why(tmp_path, old, new, message):
    write_wrapper(tmp_path, OLD_STYLE.replace(old, new))
    with pytest.raises(Failure, match=message):
        load_artifact(tmp_path, ServingConfig(python=str(aiges_python())))


def test_without_aiges_the_message_names_the_image_to_build(tmp_path):
    with pytest.raises(Failure, match="make image RUNTIME=builtin VENDOR=aiges") as raised:
        load_artifact(write_wrapper(tmp_path), ServingConfig(python=sys.executable))
    assert raised.value.reason == "SdkMissing"


@pytest.mark.parametrize("backend", [None, "aiges"])
def test_a_wrapper_is_found_under_a_top_folder(tmp_path, backend):
    (tmp_path / "packed").mkdir()
    write_wrapper(tmp_path / "packed")
    with pytest.raises(Failure, match="VENDOR=aiges"):
        load_artifact(tmp_path, ServingConfig(backend=backend, python=sys.executable))


def test_what_a_wrapper_cannot_honour_is_refused_by_name(tmp_path):
    config = ServingConfig.from_dict(
        {"runtime": {"backend": "aiges"}, "batching": {"buckets": [4]}}
    )
    with pytest.raises(Failure, match="has neither"):
        load_artifact(tmp_path, config)
    with pytest.raises(Failure, match=r"Remove batching\.buckets"):
        load_artifact(write_wrapper(tmp_path), config)
