"""Every reason that the source can give has its entry in the manual."""

import re

from hack.common import ROOT
from npuserve_runtime.contract.failure import Reason


def test_the_manual_and_the_source_have_the_same_reasons():
    page = (ROOT / "docs/troubleshooting.md").read_text()
    first_cells = re.findall(r"^\| (`[^|]+) \|", page, re.MULTILINE)
    documented = {reason for cell in first_cells for reason in re.findall(r"`(\w+)`", cell)}
    assert documented == set(map(str, Reason))


def test_every_reason_is_given_somewhere():
    files = [*ROOT.glob("operator/**/*.py"), *ROOT.glob("runtime-images/npuserve_runtime/**/*.py")]
    source = "".join(file.read_text() for file in files if file.name != "next_steps.py")
    named = set(re.findall(r"\bReason\.([A-Z_]+)", source))
    assert Reason.__members__.keys() - named == set()


def test_a_reason_of_a_newer_release_is_passed_on_as_it_is():
    assert f"{Reason('CardOnFire')}" == "CardOnFire"
    assert "CardOnFire" not in list(Reason)
