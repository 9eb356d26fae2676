"""Text that the plan reads from a model's namespace, where anyone may have changed it."""

from datetime import UTC, datetime

import pytest
from pydantic import ValidationError

from npuserve.api.model import InferenceModel
from npuserve.cli.commands.status.summary import summarise
from npuserve.plan import plan
from npuserve.plan.observed import Deployment, Job, Observed, Pod
from npuserve.plan.status import unreadable_spec_status
from npuserve.settings import Settings
from tests.support.manifests import inference_model
from tests.support.simulation.world import World

NOW = datetime(2026, 1, 1, tzinfo=UTC)
TEMPLATE = {"metadata": {"labels": {}}, "spec": {"containers": []}}

unreadable = pytest.mark.parametrize("text", ["", "[]", pytest.param("[" * 4096, id="deep")])


def planned(**seen):
    return plan(Observed(inference_model(), **seen), Settings(), NOW)


@unreadable
def test_a_jobs_result_that_cannot_be_read_resolves_nothing(text):
    [name] = [each["metadata"]["name"] for each in planned().objects if each["kind"] == "Job"]
    pod = Pod("p", "p", NOW, parent="job", result=text)
    status = planned(jobs=[Job(name, "job", NOW)], pods=[pod]).status
    assert status.condition("Ready").reason == "ResolvingArtifact"


@unreadable
def test_a_deployments_summary_that_cannot_be_read_is_passed_over(text):
    status = planned(deployments=[Deployment("d", 1, text, TEMPLATE)]).status
    assert status.condition("Ready").reason == "ResolvingArtifact"


@pytest.mark.parametrize(("content", "serves"), [("v1", True), ("v1 crashes", False)])
def test_a_spec_that_cannot_be_read_leaves_the_model_as_available_as_it_was(content, serves):
    world = World()
    model = world.apply(content=content)
    world.run(30)
    body = model.resource.to_json()
    body["metadata"] |= {"namespace": "default", "generation": 2}
    body["spec"]["runtime"] = {"name": "newer"}
    with pytest.raises(ValidationError) as refusal:
        InferenceModel.from_json(body)

    status = unreadable_spec_status(body, refusal.value, NOW)

    body["status"] = status.to_json()
    summary = summarise(body)
    assert (summary.state, summary.reason, summary.available) == ("Stalled", "InvalidSpec", serves)
    assert status.condition("Available") == model.status.condition("Available")
    assert unreadable_spec_status(body, refusal.value, world.cluster.now) == status


def test_a_spec_that_cannot_be_read_gives_up_its_reservation():
    body = inference_model().to_json()
    body["metadata"]["generation"] = 1
    body["spec"]["runtime"] = {"name": "newer"}
    body["status"] = {"rollout": {"target": "r", "claim": {"pool": "p", "since": NOW.isoformat()}}}
    with pytest.raises(ValidationError) as refusal:
        InferenceModel.from_json(body)
    assert unreadable_spec_status(body, refusal.value, NOW).to_json()["rollout"] == {"target": "r"}
