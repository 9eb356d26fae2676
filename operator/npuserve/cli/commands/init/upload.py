"""Where an artifact goes, and the commands that take all of its files there."""

import shlex
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from npuserve.cli.commands.init.model_files import needed_files
from npuserve.cli.shell import path_word
from npuserve_runtime.artifacts.archive import is_archive
from npuserve_runtime.contract.failure import Failure
from npuserve_runtime.contract.reasons import Reason
from npuserve_runtime.contract.uri import Uri
from npuserve_runtime.models.repository.layout import walk

# More than a person would push one by one. Some exporters write a file for each tensor.
_MOST_SINGLE_PUSHES = 8


@dataclass(frozen=True)
class Upload:
    # The file or folder that is the artifact.
    path: Path
    # The model's file that the user named, if the artifact is a folder in its place.
    file: Path | None = None
    # What that file needs beside it.
    needed: tuple[Path, ...] = ()

    @classmethod
    def of(cls, path: Path) -> "Upload":
        needed = tuple(needed_files(path)) if path.is_file() else ()
        if not needed:
            return cls(path)
        # Its folder may be a home or a checkout, which nobody means to upload.
        others = (each for each in walk(path.parent, strict=False) if each.is_file())
        hidden = (each for each in path.parent.glob("[._]*") if each not in (path, *needed))
        is_own_folder = all(each in (path, *needed) for each in others) and not any(hidden)
        if is_own_folder or len(needed) > _MOST_SINGLE_PUSHES:
            return cls(path.parent, path, needed)
        return cls(path, None, needed)

    def uri(self, location: Uri) -> str:
        """A pod knows a file's kind by the name that it has in the store."""
        url, name = location.url, self.path.name
        if self.path.is_dir() and not self.needed:
            return url
        if not self.needed and is_archive(name):
            is_zip = name.lower().endswith(".zip")
            fits = is_archive(location.name) and location.name.lower().endswith(".zip") == is_zip
            # An archive is unpacked only if the URI names it, and not the folder that holds it.
            return url if fits and not url.endswith("/") else _inside(location, name)
        model = self.file or self.path
        names_file = not url.endswith("/") and PurePosixPath(location.name).suffix == model.suffix
        if names_file and self.needed:
            raise Failure(
                Reason.INVALID_URI,
                f"{model.name} needs {self.needed[0].name} beside it, so --uri must name a folder",
            )
        return url if names_file or location.scheme != "s3" else _inside(location, "")

    def commands(self, uri: str, requirements: Path | None) -> list[str]:
        if self.path.is_dir() or not self.needed:
            flags = f" --requirements {path_word(requirements)}" if requirements else ""
            return [f"npuserve push {path_word(self.path)} {shlex.quote(uri)}{flags}"]
        return [
            f"npuserve push {path_word(file)} {shlex.quote(uri + self.relative(file))}"
            for file in (*self.needed, self.path)
        ]

    def relative(self, file: Path) -> str:
        return file.relative_to((self.file or self.path).parent).as_posix()


def _inside(location: Uri, name: str) -> str:
    is_folder = location.scheme == "s3" or location.url.endswith("/")
    return f"{location.url.removesuffix('/')}/{name}" if is_folder else location.url
