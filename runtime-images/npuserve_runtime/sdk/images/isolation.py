"""Decodes a file in a process of its own, whose memory and CPU time the kernel limits.

JPEG 2000's decoder holds the GIL throughout, and for other rare formats the header does not tell
what decoding will cost.
"""

from __future__ import annotations

import contextlib
import io
import os
import pickle
import subprocess
import sys
from pathlib import Path

from PIL import Image

from npuserve_runtime.sdk.errors import BadRequest
from npuserve_runtime.sdk.images import Upload
from npuserve_runtime.sdk.images.files import ImageFile, Stored, refusing_bad_files
from npuserve_runtime.sdk.images.memory import LIMIT_VARIABLE, Budget
from npuserve_runtime.sdk.images.readers import CPU_SECONDS, REFUSED

# As in a worker, the package's parent stays off the path: it may be another Python's.
_PROGRAM = f"""
import sys, types
package = sys.modules["npuserve_runtime"] = types.ModuleType("npuserve_runtime")
package.__path__ = [sys.argv[1]]
from {__name__} import main
main(int(sys.argv[2]), sys.argv[3])
"""


def allowance(budget: Budget) -> int:
    """Less than a request's whole share, so that the thread may hold other images meanwhile."""
    return budget.for_one_request * 3 // 4


def load(upload: Upload, memory: int) -> Stored:
    package = str(Path(__file__).parents[2])
    child = subprocess.run(
        [sys.executable, "-S", "-c", _PROGRAM, package, str(memory), upload.name],
        input=upload.data,
        capture_output=True,
        cwd="/",
        env={**os.environ, "PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))},
    )
    limits = f"{memory >> 20} MiB, which {LIMIT_VARIABLE} sets, and {CPU_SECONDS} seconds"
    if child.returncode < 0 or b"MemoryError" in child.stderr:
        raise BadRequest(f"{upload.name} cannot be decoded within the limits of {limits}")
    if child.returncode:
        raise ImportError(f"the image decoder failed: {child.stderr.decode()[-500:]}")
    result: Stored | str = pickle.loads(child.stdout)
    if isinstance(result, str):
        # Decoders report a lack of memory as a damaged file.
        raise BadRequest(f"{result}. The limits for this format are {limits}")
    return result


def main(memory: int, name: str) -> None:
    import resource

    from PIL import TiffImagePlugin

    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    resource.setrlimit(resource.RLIMIT_CPU, (CPU_SECONDS, CPU_SECONDS))
    Image.init()
    TiffImagePlugin.READ_LIBTIFF = True
    if avif := sys.modules.get("PIL.AvifImagePlugin"):
        vars(avif)["DEFAULT_MAX_THREADS"] = 1  # Each thread's stack and heap would count.
    with contextlib.suppress(ValueError):  # macOS has no such limit.
        resource.setrlimit(resource.RLIMIT_AS, (memory, memory))
    result: Stored | str
    try:
        with refusing_bad_files(name):
            result = _load(sys.stdin.buffer.read())
    except BadRequest as error:
        result = str(error)
    pickle.dump(result, sys.stdout.buffer)


def _load(data: bytes) -> Stored:
    formats = [name for name in Image.ID if name not in REFUSED]
    stored = ImageFile(data, Image.open(io.BytesIO(data), formats=formats)).load()
    palette = stored.image.palette
    if palette and palette.mode == "RGBA":  # A pickle would lose the palette's alpha.
        return stored._replace(image=stored.image.convert("RGBA"))
    return stored
