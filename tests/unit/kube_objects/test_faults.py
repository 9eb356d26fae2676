import json

import pytest

from npuserve.kube_objects.faults import pod_fault


def crashed(name="server", **ended):
    last = {"terminated": {"exitCode": 1} | ended}
    container = {
        "name": name,
        "state": {"waiting": {"reason": "CrashLoopBackOff"}},
        "lastState": last,
    }
    return {"containerStatuses": [container]}


def report(reason, message="why"):
    return json.dumps({"reason": reason, "message": message})


@pytest.mark.parametrize(
    ("status", "reason", "is_fatal"),
    [
        (crashed(message=report("ModelLoadFailed")), "ModelLoadFailed", True),
        (crashed(reason="OOMKilled", exitCode=137), "OutOfMemory", True),
        (crashed(exitCode=0), "Crashed", True),
        (crashed(message=report("not a reason")), "Crashed", True),
        (crashed(message=report("Odd", message=7)), "Crashed", True),
        (crashed("fetch", message=report("SourceUnreachable")), "SourceUnreachable", False),
        (crashed("fetch", message=report("DigestMismatch")), "DigestMismatch", True),
    ],
)
def test_a_stopped_container_gives_its_reason(status, reason, is_fatal):
    fault = pod_fault(status)
    assert (fault.reason, fault.is_fatal) == (reason, is_fatal)


def test_a_node_restart_is_not_the_models_fault():
    assert pod_fault(crashed(reason="Unknown", exitCode=255)) is None


def test_a_fetch_that_succeeded_at_last_is_no_fault():
    status = crashed("fetch", message=report("SourceUnreachable"))
    status["containerStatuses"][0]["state"] = {"terminated": {"exitCode": 0}}
    assert pod_fault(status) is None


def test_a_crash_shows_its_last_lines_without_terminal_codes():
    log = "".join(f"line {number}\n" for number in range(50)) + "\x1b[31mImportError\x1b[0m\x07"
    message = pod_fault(crashed(message=log)).message
    assert message.endswith("line 49\nImportError")
    assert "line 30" not in message
