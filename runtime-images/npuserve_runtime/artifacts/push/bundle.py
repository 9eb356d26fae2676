"""Gathers a model's Python packages and Hub files, laid out as `bundled` expects them."""

import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

from npuserve_runtime import bundled
from npuserve_runtime.artifacts.errors import explained
from npuserve_runtime.artifacts.progress import TransferProgress
from npuserve_runtime.artifacts.transfer import download_files
from npuserve_runtime.contract.artifact_request import ArtifactRequest
from npuserve_runtime.contract.failure import CommandError, Failure, Reason
from npuserve_runtime.contract.uri import parse_uri


def add_packages(root: Path, requirements: Path, python_version: str, platform: str) -> None:
    """Takes wheels only: a build would be for this machine and not for the image."""
    target = bundled.packages_folder(root, python_version)
    target.mkdir(parents=True)
    command = [
        *(sys.executable, "-m", "uv", "pip", "install", "--quiet"),
        *("--requirement", str(requirements), "--target", str(target), "--python", sys.executable),
        *("--python-version", python_version, "--python-platform", platform),
        *("--only-binary", ":all:", "--no-installer-metadata", "--link-mode", "copy"),
    ]
    result = subprocess.run(command, capture_output=True, text=True)
    if result.returncode:
        raise CommandError(
            f"cannot bundle {requirements} for Python {python_version} on {platform}:\n"
            f"{result.stderr.strip()}"
        )
    # Scripts name the local interpreter, which would give each machine its own digest.
    shutil.rmtree(target / "bin", ignore_errors=True)
    (target / ".lock").unlink(missing_ok=True)
    for record in target.glob("*.dist-info/RECORD"):
        lines = record.read_bytes().splitlines(keepends=True)
        record.write_bytes(b"".join(line for line in lines if not line.startswith(b"bin/")))


def add_hub_files(root: Path, text: str, progress: TransferProgress) -> None:
    """Writes the Hub library's cache layout, where `from_pretrained` looks when offline."""
    from npuserve_runtime.artifacts.sources.hf import HubSource

    uri = parse_uri(text)
    with explained(uri):
        if uri.scheme != "hf":
            raise Failure(
                Reason.INVALID_URI, "--include takes hf://OWNER/REPOSITORY[@REVISION][/PATH]"
            )
        source = HubSource(ArtifactRequest(uri))
        listing = source.matching()
        name = f"{source.kind}s--{source.repository.replace('/', '--')}"
        repository = root / bundled.FOLDER / bundled.HUB_CACHE / name
        snapshot = repository / "snapshots" / listing.commit
        snapshot.mkdir(parents=True, exist_ok=True)
        missing = tuple(file for file in listing.files if not (snapshot / file.path).exists())
        download_files(source, replace(listing, files=missing).local_files(), snapshot, progress)

        # Code that names no revision asks for main, and must get the one that was bundled.
        for revision in {source.revision, "main"} - {listing.commit}:
            reference = repository / "refs" / revision
            if revision == source.revision or not reference.exists():
                reference.parent.mkdir(parents=True, exist_ok=True)
                reference.write_text(listing.commit)
