import json

import pytest

from npuserve_runtime.sidecar.assembly import Assembly
from npuserve_runtime.sidecar.stream import Answer


def choice(text="", finish=None, index=0, **delta):
    return {
        "choices": [{"index": index, "delta": {"content": text, **delta}, "finish_reason": finish}]
    }


def stream_of(*events, newline="\n"):
    lines = (
        each if isinstance(each, str) else f"data: {json.dumps(each, ensure_ascii=False)}"
        for each in events
    )
    return "".join(line + newline * 2 for line in lines).encode()


def read(data, size=1 << 20):
    answer = Answer()
    chunks = [*(data[start : start + size] for start in range(0, len(data), size)), b""]
    return answer, [event for chunk in chunks for event in answer.feed(chunk)]


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
@pytest.mark.parametrize("size", [1, 2, 3, 7, 1000])
def test_a_stream_reads_the_same_however_it_is_cut_up(newline, size):
    usage = {"choices": [], "usage": {"prompt_tokens": 5, "completion_tokens": 2}}
    events = ": ping", choice("é\n\n"), choice("data: [DONE]", "stop"), usage, "data: [DONE]"
    data = stream_of(*events, newline=newline)
    answer, seen = read(data, size)
    assert b"".join(event.raw for event in seen) == data
    assert "".join(event.text for event in seen) == "é\n\ndata: [DONE]"
    assert [(e.is_usage, e.is_done) for e in seen[2:]] == [(0, 0), (1, 0), (0, 1)]
    assert (answer.problem, answer.prompt_tokens, answer.generated_tokens) == (None, 5, 2)


@pytest.mark.parametrize(
    ("events", "problem"),
    [
        ([], "broke off"),
        ([choice("a"), "data: [DONE]"], "broke off"),
        ([choice("a", "stop"), choice("b", index=1)], "broke off"),
        ([choice("a", "abort"), "data: [DONE]"], "finish_reason abort"),
        ([choice("a", "error")], "finish_reason error"),
        ([choice("a", "stop"), {"error": {"message": "late", "code": 500}}], "late"),
        ([{"object": "error", "message": "older vLLM"}], "older vLLM"),
        (['error: {"message": "older llama.cpp"}'], "older llama.cpp"),
        ([{"type": "response.created", "response": {"error": None, "output": []}}], "broke off"),
        ([{"type": "response.failed", "response": {"error": {"message": "no"}}}], "no"),
        ([{"type": "message_start", "message": {"type": "message", "content": []}}], "broke off"),
        (["data: 5", "data: {", {"choices": [[], {"index": []}], "usage": 1}], "broke off"),
    ],
)
def test_what_is_not_whole(events, problem):
    assert problem in read(stream_of(*events))[0].problem


def test_the_role_is_no_token_and_reasoning_is():
    answer = Answer()
    answer.feed(stream_of(choice(role="assistant")))
    assert not answer.has_tokens
    answer.feed(stream_of(choice(reasoning_content="Hm")))
    assert answer.has_tokens


def test_an_answer_lacks_a_choice_or_was_cancelled():
    two, response = Answer(), Answer()
    two.choices = 2
    two.feed(stream_of(choice("a", "stop")))
    response.note({"status": "cancelled", "output": [], "error": None})
    assert two.problem
    assert response.problem


def test_tool_calls_and_reasoning_are_put_together_from_their_pieces():
    def call(index, arguments, **named):
        function = {"arguments": arguments} | ({"name": named["id"]} if named else {})
        return choice(None, tool_calls=[{"index": index, "function": function, **named}])

    assembly = Assembly()
    thought = [choice(None, role="assistant", reasoning_content=piece) for piece in ("H", "m")]
    calls = [call(0, '{"a"', id="f"), call(1, "{}", id="g"), call(0, ": 1}")]
    for chunk in *thought, *calls, choice(None, "tool_calls"):
        assembly.add(chunk | {"object": "chat.completion.chunk"})
    functions = [{"name": "f", "arguments": '{"a": 1}'}, {"name": "g", "arguments": "{}"}]
    message = {"role": "assistant", "content": "", "reasoning_content": "Hm"}
    message["tool_calls"] = [{"id": each["name"], "function": each} for each in functions]
    assert assembly.finish() == {
        "object": "chat.completion",
        "choices": [{"index": 0, "finish_reason": "tool_calls", "message": message}],
    }
