"""The artifact's folder, which gets all of the binaries or none."""

import contextlib
import tempfile
from collections.abc import Iterator
from pathlib import Path

from npuserve_runtime.backends.shape_files import untagged
from npuserve_runtime.contract.failure import Failure
from npuserve_runtime.contract.reasons import CommandReason
from npuserve_runtime.models.declared import says_unbatched
from npuserve_runtime.models.repository.layout import CONFIG_NAME
from npuserve_runtime.models.triton_config.pbtxt import read_config


@contextlib.contextmanager
def staging(output: Path, source: Path, suffix: str) -> Iterator[tuple[Path, Path]]:
    """A folder whose files move to `output` if all goes well, and one for work in progress."""
    own_source = untagged(source).name
    for file in sorted(output.glob(f"*{suffix}")):
        if not (file.name == own_source and file.samefile(source)):
            raise Failure(
                CommandReason.INVALID_INPUT,
                f"{output} holds {file.name} already, and an artifact holds one model. Remove its"
                f" {suffix} files but for the source, or choose another --output",
            )
    # On the output's file system, where a file moves at once. A pod passes over hidden folders.
    nearest = next(folder for folder in (output, *output.absolute().parents) if folder.exists())
    with tempfile.TemporaryDirectory(prefix=".npuserve-compile-", dir=nearest) as temporary:
        binaries, work = Path(temporary, "binaries"), Path(temporary, "work")
        binaries.mkdir()
        work.mkdir()
        yield binaries, work
        if output.exists():
            for file in binaries.iterdir():
                file.rename(output / file.name)
        else:
            output.parent.mkdir(parents=True, exist_ok=True)
            binaries.rename(output)


def mark_unbatched(binaries: Path, output: Path) -> None:
    """A binary for one row looks batched, so a server would split a request into its rows."""
    existing = output / CONFIG_NAME
    if not existing.exists():
        text = "# The model takes each request whole.\nmax_batch_size: 0\n"
        (binaries / CONFIG_NAME).write_text(text)
    elif not says_unbatched(read_config(existing), existing):
        raise Failure(
            CommandReason.INVALID_INPUT,
            f"the source cannot be batched, so {existing} needs max_batch_size: 0",
        )
