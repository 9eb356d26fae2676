import pytest

from npuserve.cli import terminal
from npuserve.cli.commands.status.next_steps import next_step
from npuserve.cli.commands.status.report import StatusReport
from npuserve.cli.commands.status.summary import summarise
from npuserve.cli.commands.status.view import details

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
