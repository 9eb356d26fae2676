"""Streams chat answers with the real `openai` client, and tells a whole one from a cut one."""

import contextlib
import itertools
import threading

import openai

from tests.support.cluster import image, wait_for
from tests.support.sidecar import SIMULATED_ENGINE

QUESTION = [{"role": "user", "content": "What is the capital of France?"}]


def whole_answer(stream):
    """The text. The client raises for an error event, but takes a silent end for a proper one."""
    choices = [choice for chunk in stream for choice in chunk.choices]
    assert choices, "the stream is empty"
    assert choices[-1].finish_reason in ("stop", "length"), f"it ends in {choices[-1]}"
    return "".join(choice.delta.content or "" for choice in choices)


def ask(client, model, messages=QUESTION, **fields):
    return client.chat.completions.create(model=model, messages=messages, stream=True, **fields)


def apply_simulated(namespace, name, *args, **spec):
    """A language model whose engine is simulated. `args` are that engine's."""
    command = ["python", f"/mnt/model/{SIMULATED_ENGINE.name}", "--port=8000", f"--name={name}"]
    runtime = {"name": "custom", "api": "OpenAI", "image": image("operator"), "command": command}
    uri = namespace.upload(SIMULATED_ENGINE, "engine")
    namespace.apply_model(name, uri, runtime=runtime | {"args": list(args)}, **spec)


class Streams:
    def __init__(self):
        self.answers, self.failures = [], []

    def wait_for_more(self, count):
        goal = len(self.answers) + count
        wait_for(f"{count} more answers", lambda: self.failures or len(self.answers) >= goal)
        assert self.failures == []


@contextlib.contextmanager
def steady_streams(url, model, callers, **fields):
    """Each caller asks again as soon as it has its answer. The client repeats nothing."""
    streams, stop = Streams(), threading.Event()

    def call(number):
        with openai.OpenAI(base_url=f"{url}/v1", api_key="unused", max_retries=0) as client:
            for turn in itertools.takewhile(lambda _: not stop.is_set(), itertools.count()):
                messages = [{"role": "user", "content": f"Story {number}.{turn}, please."}]
                try:
                    streams.answers.append(whole_answer(ask(client, model, messages, **fields)))
                except Exception as error:
                    streams.failures.append(repr(error))
                    stop.wait(0.2)

    threads = [threading.Thread(target=call, args=(n,), daemon=True) for n in range(callers)]
    for thread in threads:
        thread.start()
    try:
        yield streams
    finally:
        stop.set()
    for thread in threads:
        thread.join()
