import json
import re
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace

import pytest

from hack.common import ROOT
from npuserve.cli import terminal
from npuserve.cli.commands.status.next_steps import next_step
from npuserve.cli.commands.status.report import StatusReport
from npuserve.cli.commands.status.summary import summarise
from npuserve.cli.commands.status.view import details
from npuserve.cli.options import Cluster
from tests.support.cli import npuserve

NOW = "2026-01-01T00:00:00Z"


def body(state="Ready", reason="Serving", message="", *, generation=1, annotations=None, **status):
    condition = {"type": state, "status": "True", "reason": reason, "message": message}
    condition |= {"observedGeneration": 1, "lastTransitionTime": NOW}
    metadata = {"name": "m", "namespace": "us", "generation": generation}
    return {
        "metadata": metadata | {"creationTimestamp": NOW, "annotations": annotations or {}},
        "spec": {"artifact": {"uri": "https://host/m?signature=secret"}, "replicas": 4, "new": 1},
        "status": {"observedGeneration": 1, "conditions": [condition], **status},
    }


@pytest.fixture
def shown(capsys):
    def show(model):
        report = StatusReport(
            **dict(summarise(model)), pods=[], cards=[], log=None, next_step=None, notes=[]
        )
        terminal.show(*details(report))
        return capsys.readouterr().out

    return show


@pytest.mark.parametrize(
    "change", [{"generation": 2}, {"annotations": {"npuserve.io/restarted-at": NOW}}]
)
def test_a_status_from_before_the_last_change_is_not_ready(change):
    assert summarise(body()).state == "Ready"
    summary = summarise(body(**change))
    assert (summary.state, summary.reason) == ("Reconciling", "NotObserved")


def test_a_rollout_shows_how_far_it_is(shown):
    def variant(revision, ready):
        counts = {"replicas": 4, "readyReplicas": ready}
        return {"accelerator": "cpu", "revision": revision, "deployment": "d", **counts}

    model = body(
        "Reconciling",
        "RollingOut",
        variants=[variant("new", 1), variant("old", 3)],
        rollout={"target": "new", "lastGood": "old"},
    )
    assert "old -> new [#####...............] 1 of 4 new replicas ready, 3 old" in shown(model)


def test_a_message_stays_text_and_a_signature_stays_secret(shown):
    text = shown(body("Stalled", "Crashed", "[/bold] [red]x :fire: \x1b]0;title\x07\x1b[2Jend"))
    assert "[/bold] [red]x :fire: " in text
    assert "\x1b" not in text
    assert "\x07" not in text
    assert "secret" not in text


def test_no_color_turns_every_style_off(shown, monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.delenv("NO_COLOR", raising=False)
    assert "\x1b[" in shown(body())
    monkeypatch.setenv("NO_COLOR", "1")
    assert "\x1b" not in shown(body())


def test_after_a_rollback_the_next_step_is_a_restart():
    rejected = [{"revision": "abc", "reason": "ChecksFailed", "message": ""}]
    message = "Revision abc was rolled back to def."
    summary = summarise(body("Stalled", "ChecksFailed", message, rollout={"rejected": rejected}))
    assert "`npuserve restart m -n us`" in next_step(summary, has_log=False)


def test_the_desired_replicas_keep_their_released_key():
    assert summarise(body()).to_json()["wantedReplicas"] == 4


def with_condition(model, name, status, reason, message):
    first = model["status"]["conditions"][0]
    changes = {"type": name, "status": status, "reason": reason, "message": message}
    model["status"]["conditions"].append(first | changes)
    return model


@pytest.fixture
def status(monkeypatch):
    """Runs the command on a cluster that has this model and no pod."""

    def run(model, *arguments, code=0):
        def items(kind, *_, **__):
            return [model] if kind.name == "InferenceModel" else []

        connection = SimpleNamespace(
            namespace="us", get=lambda *_: model, items=items, items_if_allowed=items
        )
        monkeypatch.setattr(Cluster, "connect", lambda _: connection)
        return re.sub(" +", " ", npuserve("status", *arguments, code=code).stdout)

    return run


@pytest.mark.parametrize("flags", [[], ["--watch"]])
def test_a_degraded_model_fails_the_command(status, flags):
    model = with_condition(body(), "Degraded", "True", "ServerErrors", "9 of 10 failed.")
    output = status(model, "m", *flags, code=3)
    assert "is Ready (Serving), but Degraded (ServerErrors)" in output
    assert "Errors 9 of 10 failed.\nNext Read the errors with `npuserve logs m -n us`" in output
    assert "m Degraded ServerErrors" in status(model)
    data = json.loads(status(model, "m", "-o", "json", code=3))
    assert (data["state"], data["degraded"]) == ("Ready", True)


def test_uneven_load_is_only_a_notice(status):
    model = with_condition(body(), "Balanced", "False", "UnevenLoad", "Set routing.mode.")
    assert "Notice Set routing.mode." in status(model, "m")


def test_no_count_exceeds_its_whole(status):
    variant = {"accelerator": "cpu", "revision": "a", "deployment": "d", "replicas": 1}
    model = body(readyReplicas=5, variants=[variant | {"readyReplicas": n} for n in (1, 4)])
    assert "Replicas 5 ready, 4 wanted" in status(model, "m")
    assert "cpu a 1/1\ncpu a 1/1 +3" in status(model, "m")
    assert "4/4 +1" in status(model)


def test_the_uri_that_serves_stands_beside_the_wanted_one(status):
    model = body(artifactUri="https://host/old?signature=secret")
    output = status(with_condition(model, "Available", "True", "Serving", ""), "m")
    assert "Serving https://host/old\nWanted https://host/m\n" in output
    assert "secret" not in status(model, "m", "-o", "json")
    assert "Wanted" not in status(body(artifactUri="https://host/m?signature=other"), "m")


def test_a_canary_shows_how_it_fares(status):
    ends_at = datetime.now(UTC) + timedelta(hours=3, minutes=30)
    canary = {"revision": "new", "trafficPercent": 10, "endsAt": ends_at.isoformat()}
    canary |= {"requests": 40, "errors": 1, "oldRequests": 360, "waitingFor": "the end."}
    output = status(body("Reconciling", "Canary", canary=canary), "m", code=3)
    assert "Canary new gets 10% of the requests; 3h left\n" in output
    assert "Answers 1 error in 40 requests, against 0 in 360 for the old revision\n" in output
    assert "Waits for the end.\n" in output
    assert "`npuserve promote m -n us` or `npuserve abort m -n us`" in output


def test_a_failed_canarys_lines_are_shown_once(status):
    rejected = [{"revision": "abc", "reason": "CanaryFailed", "message": "", "log": "a\nBoom"}]
    message = "Revision abc was rolled back to def. The canary's last lines:\na\nBoom"
    model = body("Stalled", "CanaryFailed", message, rollout={"rejected": rejected})
    output = status(model, "m", code=3)
    assert "Last lines of the canary that failed:\n a\n Boom\n" in output
    assert output.count("Boom") == 1


def test_it_says_why_a_model_is_not_routed(status):
    assert "Routing Not routed. The Service spreads connections" in status(body(), "m")
    refused = with_condition(body(), "Routed", "False", "RouterFull", "No port is left.")
    assert "Routing Not routed (RouterFull). No port is left." in status(refused, "m")
    routed = with_condition(body(), "Routed", "True", "LeastLoaded", "")
    assert "Routing Routed (LeastLoaded)" in status(routed, "m")


def test_a_suspended_model_says_how_to_resume(status):
    model = body(reason="Suspended")
    model["spec"]["suspend"] = True
    output = status(model, "m")
    assert "Replicas 0 of 0 ready; suspended" in output
    assert "remove spec.suspend" in output


def test_every_status_of_the_previous_release_prints(status):
    files = (ROOT / "tests/unit/compatibility/0.1.0").rglob("*.jsonl")
    objects = [json.loads(line) for file in files for line in file.read_text().splitlines()]
    models = [each for each in objects if each.get("kind") == "InferenceModel"]
    assert models
    for model in models:
        model["metadata"] = body()["metadata"] | model["metadata"]
        uri = model["spec"]["artifact"]["uri"].partition("?")[0]
        assert uri in status(model, "m", code=None)
