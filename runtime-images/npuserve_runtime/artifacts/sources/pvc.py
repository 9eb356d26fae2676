"""pvc://CLAIM/PATH: a file or folder on a volume. It is copied, so later edits change nothing."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from npuserve_runtime.artifacts.errors import ArtifactNotFound, SourceChanged
from npuserve_runtime.artifacts.sources import local
from npuserve_runtime.artifacts.sources.base import Listing, Read, RemoteFile, Source
from npuserve_runtime.contract.artifact_request import ArtifactRequest
from npuserve_runtime.contract.failure import Failure, Reason


class ClaimSource(Source):
    def __init__(self, request: ArtifactRequest) -> None:
        if request.claim_dir is None:
            raise Failure(Reason.INVALID_URI, "a claim can be read only by a pod in its namespace")
        self._uri = request.uri
        self._choice = request.choice
        self._volume = request.claim_dir

    def current(self) -> Listing:
        path = self._volume / self._uri.path.lstrip("/")
        # Outside the volume lie this container's credentials, which the model must not get.
        local.check_inside(path, self._volume, self._uri.path)
        if not path.exists():
            raise ArtifactNotFound(f"the claim {self._uri.host} has no such path")
        if not path.is_dir():
            return Listing((local.describe(path, self._uri.name),), is_folder=False)
        if not (files := local.walk(path, self._volume, self._choice)):
            raise ArtifactNotFound("the folder holds no file")
        return Listing(tuple(files), is_folder=True)

    @contextmanager
    def open(self, file: RemoteFile, start: int, end: int | None) -> Iterator[Read]:
        path = Path(file.address)

        def check_unchanged() -> None:
            if not path.exists() or local.describe(path, file.path) != file:
                raise SourceChanged(file.path)

        check_unchanged()
        with path.open("rb", buffering=0) as stream:
            stream.seek(start)
            yield stream.read
        check_unchanged()


connect = ClaimSource
