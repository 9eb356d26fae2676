"""Brings images to the local nodes with no registry.

No layer is packed, sent or unpacked. Each becomes a snapshot of hard links to buildah's files, and
containerd, which finds the snapshots there, then needs only the image's manifest and config.
"""

import functools
import hashlib
import io
import json
import tarfile
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from hack.cluster.layout import NODE_LABELS, STATE
from hack.cluster.local.addresses import IMAGE_STORES, inside
from hack.cluster.local.node import PAUSE_IMAGE
from hack.common import CACHE, locked, progress, run, succeeds, wait_until
from hack.images.buildah import Buildah, StoredImage
from hack.images.recipe import Recipe, qualified
from hack.tools import tool

_NEWEST = IMAGE_STORES / "newest"
_DRAFT = "draft-layer"
_PAUSE = """FROM scratch
COPY busybox /busybox
USER 65535
ENTRYPOINT ["/busybox", "sleep", "2147483647"]
"""


def prepare(builder: Buildah) -> None:
    """Wait for each node's containerd, and give it the image that holds a pod's namespaces."""
    for node in NODE_LABELS:
        answers = functools.partial(succeeds, *_ctr(node), "version")
        wait_until(f"containerd on {node}", answers)
    _prune(builder)
    with tempfile.TemporaryDirectory(dir=CACHE) as folder:
        context = Path(folder)
        (context / "Dockerfile").write_text(_PAUSE)
        (context / "busybox").write_bytes(tool("busybox").read_bytes())
        (context / "busybox").chmod(0o755)
        load(builder, Recipe("npuserve/pause", context / "Dockerfile", context), PAUSE_IMAGE)


def load(builder: Buildah, recipe: Recipe, name: str | None = None) -> None:
    name = name or qualified(recipe.reference)
    _NEWEST.mkdir(exist_ok=True)
    _record_of(name).write_text(name)
    lacking = [node for node in NODE_LABELS if name not in _ask(node, "images", "list", "--quiet")]
    if not lacking:
        return
    image = builder.stored(recipe)
    progress(f"Loading {recipe.reference} into {', '.join(lacking)}")
    with ThreadPoolExecutor() as pool:
        list(pool.map(functools.partial(_give, name, image), lacking))


def _record_of(name: str) -> Path:
    return _NEWEST / name.rpartition(":")[0].replace("/", "-")


def _prune(builder: Buildah) -> None:
    """Keep only the newest image of each name. A cluster that has just started uses no other."""
    superseded = set()
    for node in NODE_LABELS:
        rows = [row.split() for row in run(*_ctr(node), "images", "list").splitlines()[1:]]
        digests = {name: digest for name, _, digest, *_ in rows}
        # Kubernetes also names each image by its ID.
        aliases = {name for name in digests if name.startswith("sha256:")}
        old = set(filter(_is_superseded, digests.keys() - aliases))
        kept = {digests[name] for name in digests.keys() - aliases - old}
        if unwanted := old | {alias for alias in aliases if digests[alias] not in kept}:
            for snapshot in _snapshots(node):
                # `ctr` pins what it makes. Those that a remaining image uses stay all the same.
                succeeds(*_ctr(node), "snapshots", "label", snapshot, "containerd.io/gc.root=")
            run(*_ctr(node), "images", "remove", *unwanted)
        superseded |= old
    builder.forget(superseded)


def _is_superseded(name: str) -> bool:
    return _record_of(name).exists() and _record_of(name).read_text() != name


def _give(name: str, image: StoredImage, node: str) -> None:
    with locked(f"snapshots-{node}"):
        present, below = _snapshots(node), ""
        if _DRAFT in present:
            run(*_ctr(node), "snapshots", "remove", _DRAFT)
        for digest, files in image.layers:
            # The OCI image specification's chain ID, under which containerd looks for the layer.
            chain = _digest(f"{below} {digest}".encode()) if below else digest
            if chain not in present:
                _link_snapshot(node, chain, below, files)
            below = chain
    _import_without_layers(name, image, node)


def _snapshots(node: str) -> set[str]:
    return {row.split()[0] for row in run(*_ctr(node), "snapshots", "list").splitlines()[1:]}


def _link_snapshot(node: str, name: str, parent: str, files: Path) -> None:
    [mount] = json.loads(run(*_ctr(node), "snapshots", "prepare", "--mounts", _DRAFT, parent))
    upper = [option for option in mount["Options"] if option.startswith("upperdir=")]
    on_node = Path(upper[0].removeprefix("upperdir=") if upper else mount["Source"])
    folder = IMAGE_STORES / node / on_node.relative_to("/var/lib/containerd")
    run("cp", "--archive", "--link", "--no-target-directory", files, folder)
    run(*_ctr(node), "snapshots", "commit", name, _DRAFT)


def _import_without_layers(name: str, image: StoredImage, node: str) -> None:
    descriptor = {
        "mediaType": "application/vnd.docker.distribution.manifest.v2+json",
        "digest": _digest(image.manifest),
        "size": len(image.manifest),
        "annotations": {"io.containerd.image.name": name},
    }
    members = {
        "oci-layout": json.dumps({"imageLayoutVersion": "1.0.0"}).encode(),
        "index.json": json.dumps({"schemaVersion": 2, "manifests": [descriptor]}).encode(),
    }
    for blob in (image.manifest, image.config):
        members[f"blobs/{_digest(blob).replace(':', '/')}"] = blob
    with tempfile.NamedTemporaryFile(dir=CACHE) as file:
        with tarfile.open(file.name, "w") as archive:
            for path, content in members.items():
                member = tarfile.TarInfo(path)
                member.size = len(content)
                archive.addfile(member, io.BytesIO(content))
        run(*_ctr(node), "images", "import", inside(Path(file.name)))


def _digest(content: bytes) -> str:
    return f"sha256:{hashlib.sha256(content).hexdigest()}"


def _ask(node: str, *arguments: str) -> set[str]:
    return set(run(*_ctr(node), *arguments).split())


def _ctr(node: str) -> list[str | Path]:
    return [STATE / "on-node", node, tool("ctr"), "--namespace", "k8s.io"]
