"""Reads the manifests that -f names, and shows their mistakes."""

from collections.abc import Iterable, Sequence

import click

from npuserve.cli import terminal
from npuserve.cli.manifests import Manifests, read_manifests
from npuserve.cli.manifests.findings import Finding
from npuserve.cli.manifests.review import review
from npuserve_runtime.contract.failure import Failure
from npuserve_runtime.contract.reasons import CommandReason


def reviewed(filenames: Sequence[str]) -> tuple[Manifests, list[Finding]]:
    manifests = read_manifests(filenames)
    findings = review(manifests)
    if not (manifests.models or manifests.classes or findings):
        named = ", ".join("standard input" if name == "-" else name for name in filenames)
        raise Failure(CommandReason.INVALID_MANIFEST, f"there is no InferenceModel in {named}")
    return manifests, findings


def valid_manifests(filenames: Sequence[str]) -> Manifests:
    """Ends the command if any has an error."""
    manifests, findings = reviewed(filenames)
    if errors := [finding for finding in findings if finding.severity == "error"]:
        show_findings(errors)
        raise click.exceptions.Exit(1)
    return manifests


def show_findings(findings: Iterable[Finding]) -> None:
    for finding in findings:
        line = terminal.text(finding)
        line.highlight_words([f"{finding.file}:{finding.line}:"], "bold")
        colour = "red" if finding.severity == "error" else "yellow"
        line.highlight_words([f" {finding.severity}:"], colour)
        terminal.console(stderr=True).print(line, soft_wrap=True)
