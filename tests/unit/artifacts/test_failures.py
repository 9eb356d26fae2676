import pickle

import pytest

from npuserve_runtime.artifacts.errors import ArtifactNotFound, SourceChanged, Transient
from npuserve_runtime.contract.failure import CommandError, Failure, Reason


@pytest.mark.parametrize(
    "failure",
    [
        Failure(Reason.DISK_FULL, "no space"),
        Failure(Reason("FromANewerRelease"), "no idea"),
        CommandError("name a folder"),
        ArtifactNotFound("no such key"),
        Transient("no answer"),
        SourceChanged("a file"),
    ],
    ids=lambda failure: str(failure.reason),
)
def test_a_failure_reaches_another_process_unchanged(failure):
    copy = pickle.loads(pickle.dumps(failure))
    assert (type(copy), copy.reason, str(copy)) == (type(failure), failure.reason, str(failure))
