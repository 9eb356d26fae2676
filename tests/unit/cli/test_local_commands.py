"""`fetch`, `serve`, `verify` and `profile`, as far as they go before a model is loaded."""

import click
import pytest

from npuserve_runtime.contract.artifact_request import DEFAULT_MAX_UNPACKED_BYTES
from npuserve_runtime.contract.failure import CommandError, Failure
from tests.support.cli import HEAD, npuserve


def test_serve_fetches_within_the_manifests_limit_on_unpacking(tmp_path, monkeypatch):
    def fetch_into(request, *_):
        raise Failure("InvalidArtifact", f"the limit is {request.max_unpacked_bytes}.")

    monkeypatch.setattr("npuserve_runtime.artifacts.destination.fetch_into", fetch_into)
    manifest = tmp_path / "model.yaml"
    manifest.write_text(HEAD + "spec: {artifact: {uri: s3://models/m.tar, maxUnpackedSize: 1Ki}}")
    assert "the limit is 1024." in npuserve("serve", "-f", manifest, code=1).stderr


def test_fetch_has_the_same_limit_on_unpacking_as_a_pod(tmp_path, monkeypatch):
    monkeypatch.setattr(
        "npuserve_runtime.artifacts.destination.fetch_into",
        lambda request, *_: request.max_unpacked_bytes,
    )
    result = npuserve("fetch", "s3://models/m.tar", tmp_path)
    assert int(result.stdout) == DEFAULT_MAX_UNPACKED_BYTES


@pytest.mark.parametrize(("command", "code"), [("serve", 1), ("profile", 1), ("verify", 2)])
def test_a_manifest_must_hold_one_model(command, code, tmp_path):
    manifest = tmp_path / "models.yaml"
    manifest.write_text(f"---\n{HEAD}spec: {{artifact: {{uri: s3://models/m/}}}}\n" * 2)
    result = npuserve(command, tmp_path, "-f", manifest, code=code)
    assert "must hold one InferenceModel, and has 2" in result.stderr


def test_verify_prints_what_a_server_said_without_terminal_codes(tmp_path, monkeypatch):
    async def verify(*_):
        click.echo("Model: \x1b]0;title\x07m")
        raise CommandError("answered 500: \x1b]0;title\x07broken")

    monkeypatch.setattr("npuserve.cli.commands.verify.report.verify", verify)
    result = npuserve("verify", tmp_path, code=2)
    assert "Model:" in result.stdout
    assert "broken" in result.stderr
    assert not {"\x1b", "\x07"} & set(result.output)
