"""What goes into an image. Its tag is the hash of that, so an unchanged image is never rebuilt."""

import hashlib
import os
import re
import shlex
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from hack.common import ROOT, HackError

RUNTIMES = ("builtin", "triton", "ray-serve", "bentoml", "llama-cpp")


@dataclass(frozen=True)
class Recipe:
    name: str
    dockerfile: Path
    context: Path = ROOT
    arguments: Mapping[str, str] = field(default_factory=dict)
    secrets: Mapping[str, Path] = field(default_factory=dict)
    # The Dockerfile's stage, if not its last.
    target: str | None = None

    @cached_property
    def files(self) -> dict[str, tuple[bytes, int]]:
        """Content and mode by path. Read once: the build must use the very bytes that we hash."""
        files = {"Dockerfile": (self.dockerfile.read_bytes(), 0o644)}
        for source in _sources(self.dockerfile.read_text()):
            for path in _expand(self.context, source):
                mode = 0o755 if os.access(path, os.X_OK) else 0o644
                files.setdefault(str(path.relative_to(self.context)), (path.read_bytes(), mode))
        return files

    @cached_property
    def reference(self) -> str:
        digest = hashlib.sha256(repr(sorted(self.arguments.items())).encode())
        for path, (content, mode) in sorted(self.files.items()):
            digest.update(f"{path}\0{mode}\0{len(content)}\0".encode() + content)
        return f"{self.name}:{digest.hexdigest()[:12]}"

    def write_context(self, folder: Path) -> None:
        for path, (content, mode) in self.files.items():
            (folder / path).parent.mkdir(parents=True, exist_ok=True)
            (folder / path).write_bytes(content)
            (folder / path).chmod(mode)
        for parent, _, _ in os.walk(folder):
            Path(parent).chmod(0o755)


def project_recipe(name: str, **arguments: str) -> Recipe:
    """The recipe of `operator`, of `router`, or of a runtime."""
    if name == "router":
        dockerfile = ROOT / "operator" / "Dockerfile"
        return Recipe("npuserve/router", dockerfile, arguments=arguments, target="router")
    folder = ROOT / "operator" if name == "operator" else ROOT / "runtime-images" / name
    if name not in ("operator", *RUNTIMES):
        raise HackError(f"we build no image for {name!r}: choose from {', '.join(RUNTIMES)}")
    return Recipe(f"npuserve/{name}", folder / "Dockerfile", arguments=arguments)


def image_names(runtimes: Iterable[str]) -> list[str]:
    """The images that every install needs, and those runtimes'."""
    # The router is last, so that the layers that it shares with the operator are built once.
    names = list(dict.fromkeys(["operator", "builtin", *runtimes, "router"]))
    for name in names:
        project_recipe(name)  # Refuse a misspelt name before minutes of work.
    return names


def qualified(reference: str) -> str:
    """The name under which a container runtime looks for the image."""
    first, slash, _ = reference.partition("/")
    if not slash:
        return f"docker.io/library/{reference}"
    has_registry = "." in first or ":" in first or first == "localhost"
    return reference if has_registry else f"docker.io/{reference}"


def _sources(dockerfile: str) -> Iterator[str]:
    for line in dockerfile.replace("\\\n", " ").splitlines():
        if match := re.match(r"\s*(?:COPY|ADD)\s+(.*)", line, re.IGNORECASE):
            words = shlex.split(match[1])
            if not any(word.startswith("--from") for word in words):
                yield from [word for word in words if not word.startswith("--")][:-1]
        for options in re.findall(r"--mount=(type=bind,\S+)", line):
            mount = dict(option.partition("=")[::2] for option in options.split(","))
            if "from" not in mount:
                yield mount.get("source", ".")


def _expand(context: Path, source: str) -> Iterator[Path]:
    for match in [context] if Path(source) == Path() else context.glob(source.rstrip("/")):
        for path in match.rglob("*") if match.is_dir() else [match]:
            if path.is_file() and "__pycache__" not in path.parts:
                yield path
