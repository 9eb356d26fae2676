"""pyproject.toml declares every package that we import."""

import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
# Unused dependencies can be told only from the source as a whole.
PART_OF_THE_SOURCE = "--ignore=DEP002"
# DEP004 is the import of a package from the dev group.
DEVELOPMENT = "--ignore=DEP002,DEP004"


def deptry(*arguments):
    command = [sys.executable, "-m", "deptry", "--no-ansi", *arguments]
    return subprocess.run(command, cwd=ROOT, capture_output=True, text=True)


@pytest.mark.parametrize(
    "arguments",
    [("operator", "runtime-images"), ("benchmarks", "hack", "tests", DEVELOPMENT)],
    ids=["source", "development"],
)
def test_every_import_is_declared(arguments):
    result = deptry(*arguments)
    assert result.returncode == 0, result.stderr


@pytest.mark.parametrize(
    ("module", "rule"), [("not_installed", "DEP001"), ("jmespath", "DEP003"), ("pytest", "DEP004")]
)
def test_an_import_that_users_might_lack_is_found(tmp_path, module, rule):
    (tmp_path / "source.py").write_text(f"import {module}\n")
    result = deptry(tmp_path, PART_OF_THE_SOURCE)
    assert (result.returncode, f"{rule} '{module}'" in result.stderr) == (1, True)
