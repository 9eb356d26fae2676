"""Builds images with no container engine and no registry, in a store under .cache/."""

import gzip
import json
import os
import shutil
import ssl
import tempfile
from collections.abc import Collection
from pathlib import Path
from typing import Any

from hack.common import CACHE, host_network, locked, progress, run, succeeds
from hack.images.builder import Builder
from hack.images.recipe import Recipe, qualified
from hack.tools import tool

_STORE = CACHE / "images"
_EXPORTS = _STORE / "exports"

# Stands in for python:3.11-slim-bookworm, the Dockerfiles' default base.
_BASE = "npuserve/debian-python:bookworm"
_BASE_PACKAGES = "python3,python3-pip,python3-venv,libpython3.11,ca-certificates,libstdc++6,netbase"
_CERTIFICATES = "/etc/ssl/certs/ca-certificates.crt"


class Buildah(Builder):
    def base_arguments(self) -> dict[str, str]:
        with locked("base-image"), host_network():
            if not (_STORE / "base").exists():
                self._bootstrap_base()
                (_STORE / "base").touch()
        return {"BASE_IMAGE": qualified(_BASE)}

    def has(self, reference: str) -> bool:
        return succeeds(*_buildah(), "inspect", "--type=image", qualified(reference))

    def run(self, reference: str, *command: str) -> str:
        container = run(*_buildah(), "from", "--quiet", qualified(reference)).strip()
        try:
            return run(*_buildah(), "run", "--isolation=chroot", container, "--", *command)
        finally:
            run(*_buildah(), "rm", container)

    def push(self, reference: str, name: str, *, plain_http: bool = False) -> None:
        verify = f"--tls-verify={not plain_http}"
        run(*_buildah(), "push", verify, qualified(reference), f"docker://{name}")

    def export(self, recipe: Recipe) -> dict[str, Any]:
        """Build the image, put its blobs where `blob` finds them, and return its manifest."""
        self.build(recipe)
        with locked("image-exports"):
            (_EXPORTS / "index.json").unlink(missing_ok=True)
            push = ("push", "--quiet", "--compression-format=gzip", "--compression-level=0")
            # Relative, because a colon in the checkout's path would end it.
            target = f"oci:{_EXPORTS.name}:latest"
            run(*_buildah(), *push, qualified(recipe.reference), target, cwd=_STORE)
            [descriptor] = json.loads((_EXPORTS / "index.json").read_text())["manifests"]
            manifest = json.loads(blob(descriptor["digest"]).read_text())
            config = json.loads(blob(manifest["config"]["digest"]).read_text())
            pairs = zip(manifest["layers"], config["rootfs"]["diff_ids"], strict=True)
            layers = [_uncompressed(layer["digest"], plain) for layer, plain in pairs]
        return {**manifest, "layers": layers}

    def forget(self, names: Collection[str]) -> None:
        """Remove those images, and the exported blobs to which no node has a link."""
        if names:
            succeeds(*_buildah(), "rmi", *names)
        with locked("image-exports"):
            for path in _EXPORTS.glob("blobs/*/*"):
                if path.stat().st_nlink == 1:
                    path.unlink()

    def _build(self, context: Path, options: list[str]) -> None:
        with tempfile.TemporaryDirectory() as settings:
            mounts = _download_settings(Path(settings))
            build = ("build", "--isolation=chroot", "--layers", "--force-rm", "--format=docker")
            run(*_buildah(), *build, *mounts, *options, context)

    def _bootstrap_base(self) -> None:
        progress("Making a Debian base image")
        _STORE.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory() as folder:
            context = Path(folder)
            run(
                *_with_private_mounts("mmdebstrap"),
                *("--variant=apt", f"--include={_BASE_PACKAGES}"),
                "--dpkgopt=path-exclude=/usr/share/man/*",
                "--dpkgopt=path-exclude=/usr/share/locale/*",
                '--customize-hook=rm "$1/etc/resolv.conf" "$1/etc/hostname"',  # The host's copies.
                *("bookworm", context / "root.tar"),
            )
            (context / "Dockerfile").write_text(
                "FROM scratch\nADD root.tar /\n"
                "ENV PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin\n"
            )
            run(*_buildah(), "build", "--isolation=chroot", f"--tag={qualified(_BASE)}", context)


def blob(digest: str) -> Path:
    return _EXPORTS / "blobs" / digest.replace(":", "/")


def _uncompressed(digest: str, plain_digest: str) -> dict[str, Any]:
    """buildah always compresses a layer, but skips one that it finds already there uncompressed."""
    if digest != plain_digest:
        draft = _EXPORTS / "draft"
        if not blob(plain_digest).exists():
            with gzip.open(blob(digest)) as source, draft.open("wb") as sink:
                shutil.copyfileobj(source, sink, 1 << 20)
            draft.rename(blob(plain_digest))
        blob(digest).unlink(missing_ok=True)
    return {
        "mediaType": "application/vnd.oci.image.layer.v1.tar",
        "digest": plain_digest,
        "size": blob(plain_digest).stat().st_size,
    }


def _buildah() -> list[str | Path]:
    return [
        *(*_with_private_mounts("buildah"), "--storage-driver=overlay"),
        *(f"--root={_STORE / 'storage'}", f"--runroot={_STORE / 'run'}"),
    ]


def _with_private_mounts(program: str) -> list[str | Path]:
    """They then end with it, even if it is killed."""
    return [tool("unshare"), "--mount", tool(program)]


def _download_settings(folder: Path) -> list[str]:
    """Lend RUN steps the host's trusted certificates and index, without leaving them in a layer."""
    pip, uv = ["[global]", f"cert = {_CERTIFICATES}"], ["native-tls = true"]
    if index := os.environ.get("PIP_INDEX_URL"):
        pip.append(f"index-url = {index}")
    (folder / "pip.conf").write_text("\n".join(pip))
    (folder / "uv.toml").write_text("\n".join(uv))
    shutil.copy(ssl.get_default_verify_paths().cafile or _CERTIFICATES, folder / "certificates")
    targets = {
        "pip.conf": "/etc/pip.conf",
        "uv.toml": "/etc/uv/uv.toml",
        "certificates": _CERTIFICATES,
    }
    return [f"--volume={folder / name}:{target}:ro" for name, target in targets.items()]
