"""Text that the plan reads from a model's namespace, where anyone may have changed it."""

from datetime import UTC, datetime

import pytest

from npuserve.plan import plan
from npuserve.plan.observed import Deployment, Job, Observed, Pod
from npuserve.settings import Settings
from tests.support.manifests import inference_model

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
