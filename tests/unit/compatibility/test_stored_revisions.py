"""Each `.jsonl` file holds a model and its children, as that release wrote them.

Most are settled. Those in `moments` are not, so a first line holds the time and what else it saw.
"""

import argparse
import importlib.util
import json
from datetime import UTC, datetime

import pytest

from npuserve.api.accelerator_class import AcceleratorClass
from npuserve.api.model import InferenceModel
from npuserve.kube_objects.views import deployment_view, record_view
from npuserve.plan import plan
from npuserve.plan.observed import Job, Node, Observed, Pod
from npuserve.plan.signals import Activation, Network
from npuserve.render.revision import Revision
from npuserve.settings import Settings
from npuserve_runtime import __main__ as entry_point
from npuserve_runtime.artifacts.request import PodRequest
from npuserve_runtime.artifacts.sources.base import Listing, Pin, RemoteFile
from npuserve_runtime.config import ServingConfig
from tests.unit.compatibility.frozen import frozen


def objects_in(path):
    return list(map(json.loads, path.read_text().splitlines()))


def of_kind(kind, objects):
    return [each for each in objects if each["kind"] == kind]


def specs(kind, field, objects):
    return {each["metadata"]["name"]: each["spec"][field] for each in of_kind(kind, objects)}


def containers_in(path):
    pods = (each["spec"] for each in specs("Deployment", "template", objects_in(path)).values())
    return [each for pod in pods for each in pod["initContainers"] + pod["containers"]]


def planned(model, stored, now, **seen):
    observed = Observed(
        InferenceModel.from_json(model),
        records=list(map(record_view, of_kind("ControllerRevision", stored))),
        deployments=list(map(deployment_view, of_kind("Deployment", stored))),
        **seen,
    )
    return plan(observed, Settings(utility_image="newer"), now)


def assert_restarts_nothing(wanted, model, stored):
    for kind, field in [
        ("Deployment", "template"),
        ("Deployment", "replicas"),
        ("Deployment", "selector"),
        ("Service", "selector"),
    ]:
        assert specs(kind, field, wanted.objects) == specs(kind, field, stored)
    assert not any("-resolve-" in job["metadata"]["name"] for job in of_kind("Job", wanted.objects))
    assert len(wanted.records) == len(of_kind("ControllerRevision", stored))
    assert wanted.status.rollout.to_json() == model["status"]["rollout"]
    assert wanted.pods_to_delete == []


@frozen("*.jsonl")
def test_a_stored_model_restarts_nothing(path):
    model, *stored = objects_in(path)
    assert_restarts_nothing(planned(model, stored, datetime(2031, 1, 1, tzinfo=UTC)), model, stored)


def with_times(fields):
    return {
        name: datetime.fromisoformat(value) if name.endswith(("_at", "_since", "_by")) else value
        for name, value in fields.items()
    }


def planned_at(moment, model, stored, **activation):
    classes = map(AcceleratorClass.from_json, moment["classes"])
    return planned(
        model,
        stored,
        datetime.fromisoformat(moment["now"]),
        classes={each.metadata.name: each.spec for each in classes},
        pods=[Pod(**with_times(each)) for each in moment["pods"]],
        jobs=[Job(**with_times(each)) for each in moment["jobs"]],
        nodes={each["name"]: Node(**each) for each in moment["nodes"]},
        network=Network(Activation(**moment.get("activation", {}) | activation)),
    )


@frozen("moments/*.jsonl")
def test_a_newer_operator_carries_on_where_that_one_stopped(path):
    moment, model, *stored = objects_in(path)
    wanted = planned_at(moment, model, stored)
    assert_restarts_nothing(wanted, model, stored)
    assert wanted.status.to_json().get("autoscaling") == model["status"].get("autoscaling")
    assert of_kind("EndpointSlice", wanted.objects) == of_kind("EndpointSlice", stored)


@frozen("moments/asleep.jsonl")
def test_a_sleeping_model_wakes_with_its_stored_pod(path):
    moment, model, *stored = objects_in(path)
    objects = planned_at(moment, model, stored, held=1).objects
    assert list(specs("Deployment", "replicas", objects).values()) == [1]
    assert specs("Deployment", "template", objects) == specs("Deployment", "template", stored)


@frozen("pins.json")
def test_a_stored_pin_still_leads_to_its_files(path):
    for each in json.loads(path.read_text()):
        files = tuple(RemoteFile(**file) for file in each["files"])
        assert Pin.parse(each["pin"]) == Listing(files, True, each["commit"]).pin


@frozen("pinned.jsonl")
def test_a_stored_pin_reaches_a_newer_fetcher(path, monkeypatch):
    [record] = map(record_view, of_kind("ControllerRevision", objects_in(path)))
    [fetch] = [each for each in containers_in(path) if each["name"] == "fetch"]
    [request] = [each for each in fetch["env"] if each["name"] == "NPUSERVE_ARTIFACT"]
    monkeypatch.setenv(request["name"], request["value"])
    pin = PodRequest.from_environment().artifact.pin
    assert Pin.parse(pin)
    assert pin == Revision.from_json(record.data).preferred.resolved.pin


@frozen("*.jsonl")
def test_a_newer_image_reads_a_stored_pods_variables(path, monkeypatch):
    model, *_ = objects_in(path)
    for container in containers_in(path):
        for each in container["env"]:
            if each["name"].startswith("NPUSERVE_") and "value" in each:
                monkeypatch.setenv(each["name"], each["value"])

    assert PodRequest.from_environment().artifact.digest == model["status"]["artifactDigest"]
    if model["spec"].get("runtime", {}).get("name") != "custom":
        name = model["spec"].get("modelName", model["metadata"]["name"])
        assert ServingConfig.from_environment().model_name == name


class Parsed(BaseException):
    """Stops a command before it does anything."""


@frozen("*.jsonl")
def test_a_newer_image_takes_a_stored_pods_commands(path, monkeypatch):
    parse = argparse.ArgumentParser.parse_args

    def parse_and_stop(parser, arguments):
        raise Parsed(parse(parser, arguments))

    monkeypatch.setattr(argparse.ArgumentParser, "parse_args", parse_and_stop)
    commands = [each.get("command", [""]) for each in containers_in(path)]
    ours = [words[1:] for words in commands if words[0] == "npuserve-runtime"]
    assert ours
    for name, *arguments in ours:
        module = f"npuserve_runtime.{entry_point._MODULES[name]}"
        assert importlib.util.find_spec(module)
        if arguments:
            with pytest.raises(Parsed):
                importlib.import_module(module).main(arguments)
