"""The example, with the published weights.

samples/answers.json is what transformers' own question-answering pipeline says on PyTorch.
"""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest
import requests
import yaml

from hack.common import ROOT
from hack.examples import example_artifact
from tests.support.pipelines import outputs_of, post_texts
from tests.support.server import serving

EXAMPLE = ROOT / "examples" / "question-answering"
QUESTIONS, ANSWERS = (EXAMPLE / "samples" / f"{name}.json" for name in ("questions", "answers"))
ASKED, EXPECTED = (json.loads(file.read_text()) for file in (QUESTIONS, ANSWERS))

pytestmark = pytest.mark.xdist_group("question-answering")


@pytest.fixture(scope="module")
def server():
    folder = example_artifact("question-answering")
    spec = yaml.safe_load((EXAMPLE / "model.yaml").read_text())["spec"]
    with serving(folder, spec) as running:
        yield running


def ask(server, question, context):
    return requests.post(server.url, json={"question": question, "context": context}, timeout=300)


def test_one_question_runs_on_the_five_row_model(server):
    padded = server.metric("npuserve_padded_rows_total")
    reply = ask(server, ASKED["question"][0], ASKED["context"][0]).json()
    assert reply["answer"] == EXPECTED["answer"][0]
    assert reply["score"] == pytest.approx(EXPECTED["score"][0], abs=1e-3)
    assert server.metric("npuserve_padded_rows_total") == padded + 4


def test_six_questions_in_one_request_get_the_reference_answers(server):
    outputs = outputs_of(post_texts(server.url, **ASKED))
    assert outputs["answer"] == EXPECTED["answer"]
    assert outputs["score"] == pytest.approx(EXPECTED["score"], abs=1e-3)


def test_an_over_long_text_fails_alone(server):
    contexts = [ASKED["context"][1], "word " * 200, "x" * 100_000, ""]
    with ThreadPoolExecutor(len(contexts)) as pool:
        good, *bad = pool.map(lambda context: ask(server, ASKED["question"][1], context), contexts)
    assert good.json()["answer"] == EXPECTED["answer"][1]
    assert [reply.status_code for reply in bad] == [400] * 3
    assert "tokens, and may be 128" in bad[0].text
    assert requests.post(server.url, json=["why?"], timeout=60).status_code == 400
