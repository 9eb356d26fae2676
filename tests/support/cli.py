"""Runs the `npuserve` command."""

import json
import sys
from pathlib import Path

from click.testing import CliRunner

from npuserve.cli import main

NPUSERVE = Path(sys.executable).with_name("npuserve")
HEAD = "apiVersion: npuserve.io/v1alpha1\nkind: InferenceModel\nmetadata: {name: m}\n"


def npuserve(*arguments, stdin=None, env=None, code=0):
    """In this process. An exception that would reach a user as a traceback fails the test."""
    result = CliRunner().invoke(
        main, list(map(str, arguments)), input=stdin, env=env, catch_exceptions=False
    )
    assert code is None or result.exit_code == code, result.output
    return result


def report(*arguments, **options):
    return json.loads(npuserve(*arguments, "-o", "json", **options).stdout)


def manifest(name, /, **spec):
    """Of a ModelPool for `pool/NAME`, and otherwise of an InferenceModel."""
    return {
        "apiVersion": "npuserve.io/v1alpha1",
        "kind": "ModelPool" if name.startswith("pool/") else "InferenceModel",
        "metadata": {"name": name.removeprefix("pool/")},
        "spec": spec,
    }
