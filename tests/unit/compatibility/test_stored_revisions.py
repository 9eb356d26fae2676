"""Each `.jsonl` file holds a settled model and its children, as that release wrote them."""

import argparse
import importlib.util
import json
from datetime import UTC, datetime

import pytest

from npuserve.api.model import InferenceModel
from npuserve.kube_objects.views import deployment_view, record_view
from npuserve.plan import plan
from npuserve.plan.observed import Observed
from npuserve.settings import Settings
from npuserve_runtime import __main__ as entry_point
from npuserve_runtime.artifacts.request import PodRequest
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


@frozen("*.jsonl")
def test_a_stored_model_restarts_nothing(path):
    model, *stored = map(json.loads, path.read_text().splitlines())
    observed = Observed(
        InferenceModel.from_json(model),
        records=list(map(record_view, of_kind("ControllerRevision", stored))),
        deployments=list(map(deployment_view, of_kind("Deployment", stored))),
    )

    wanted = plan(observed, Settings(utility_image="newer"), datetime(2031, 1, 1, tzinfo=UTC))

    for kind, field in [
        ("Deployment", "template"),
        ("Deployment", "replicas"),
        ("Deployment", "selector"),
        ("Service", "selector"),
    ]:
        assert specs(kind, field, wanted.objects) == specs(kind, field, stored)
    assert not any("-resolve-" in job["metadata"]["name"] for job in of_kind("Job", wanted.objects))
    assert len(wanted.records) == len(observed.records)
    assert wanted.status.rollout.to_json() == model["status"]["rollout"]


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
