"""Finds out, after a restart, which member took the server down, and keeps that one out.

Each revision has a file of marks that say what it is doing. They are mapped into memory, so they
cost a batch nothing and are up to date whenever the process ends. They last as long as the pod.
"""

import contextlib
import faulthandler
import itertools
import logging
import mmap
from collections.abc import Iterator
from pathlib import Path

from pydantic import BaseModel

from npuserve_runtime.batching import device
from npuserve_runtime.batching.turns import Mark
from npuserve_runtime.contract.failure import Failure, Reason
from npuserve_runtime.contract.pool import Fault
from npuserve_runtime.fetcher.store import write_whole

_log = logging.getLogger(__name__)

# The places of the marks. The rest are for the instances' threads.
_LOADING, _IN_OWN_CODE, _FIRST_THREAD, _MARKS = 0, 1, 2, 256
# The values of the mark for loading.
_FIRST_LOAD, _RELOAD = 1, 2
# The kernel may also end a server for its memory, whoever is at work.
_MOST_STRIKES = 2
_BOOT_ID = Path("/proc/sys/kernel/random/boot_id")
_SHOWN_LINES = 8


class _Record(BaseModel):
    boot_id: str = ""
    # Both by the member's uid and the revision's name.
    verdicts: dict[str, Fault] = {}
    strikes: dict[str, int] = {}


class Marks:
    def __init__(self, path: Path, key: str, folder: Path) -> None:
        self._path = path
        path.write_bytes(bytes(_MARKS) + f"{key}\n{folder}".encode())
        with path.open("r+b") as file:
            self._marks = mmap.mmap(file.fileno(), _MARKS)
        self._threads = itertools.cycle(range(_FIRST_THREAD, _MARKS))

    @contextlib.contextmanager
    def loading(self, *, is_first: bool) -> Iterator[None]:
        self._marks[_LOADING] = _FIRST_LOAD if is_first else _RELOAD
        try:
            yield
        finally:
            self._marks[_LOADING] = 0

    def set_in_own_code(self, is_set: bool) -> None:
        self._marks[_IN_OWN_CODE] = is_set

    def for_thread(self) -> Mark:
        marks, place = self._marks, next(self._threads)
        return lambda is_set: marks.__setitem__(place, is_set)

    def remove(self) -> None:
        self._path.unlink(missing_ok=True)


class Crashes:
    def __init__(self, work: Path) -> None:
        self._folder, self._record_file = work / "marks", work / "crashes.json"
        self._folder.mkdir(parents=True, exist_ok=True)
        self._numbers = itertools.count()
        self._record = _Record()
        with contextlib.suppress(FileNotFoundError):
            self._record = _Record.model_validate_json(self._record_file.read_bytes())
        boot_id = _BOOT_ID.read_text() if _BOOT_ID.exists() else ""
        self._dump = (work / "last-words").open("a+", errors="replace")
        self._dump.seek(0)
        # No member is to blame for a node that lost its power.
        if self._record.boot_id == boot_id:
            self._judge(self._dump.read())
        self._dump.truncate(0)
        self._record.boot_id = boot_id
        self.clear()
        faulthandler.enable(self._dump, all_threads=False)

    def marks_for(self, key: str, folder: Path) -> Marks:
        return Marks(self._folder / str(next(self._numbers)), key, folder)

    def verdict(self, key: str) -> Fault | None:
        return self._record.verdicts.get(key)

    def bar(self, key: str, failure: Failure) -> None:
        message = (
            f"{failure.message.rstrip('.')}. It took the pool's server down, so it is kept out."
        )
        barred = Fault.of(Failure(failure.reason, message), is_fatal=True, is_barred=True)
        self._record.verdicts[key] = barred

    def clear(self) -> None:
        """Whatever ends the process after this is held against nobody. Stores the verdicts."""
        write_whole(self._record_file, self._record.model_dump_json())
        for file in self._folder.iterdir():
            file.unlink()

    def _judge(self, dump: str) -> None:
        """`dump` is the stack of the thread that got a fatal signal, if one did."""
        in_stack, loading, reloading, in_code, running = [], [], [], [], []
        for file in self._folder.iterdir():
            content = file.read_bytes()
            key, _, folder = content[_MARKS:].decode().partition("\n")
            in_stack += [key] * bool(folder and folder in dump and any(content[:_MARKS]))
            load = content[_LOADING : _LOADING + 1]
            loading += [key] * load.count(_FIRST_LOAD)
            reloading += [key] * load.count(_RELOAD)
            in_code += [key] * content[_IN_OWN_CODE : _IN_OWN_CODE + 1].count(1)
            running += [key] * any(content[_FIRST_THREAD:_MARKS])
        if dump:
            _log.error("the server's last run ended like this:\n%s", dump.strip())
        on_card = running if device.__file__ in dump else []
        # In a busy pool, some sound member always runs or reloads, so that says the least.
        suspects = {*(in_stack or on_card or loading + in_code or reloading + running)}
        is_certain = len(suspects) == 1 and bool(dump or loading or in_code)
        lines = dump.strip().splitlines()[:_SHOWN_LINES]
        for key in suspects:
            strikes = self._record.strikes[key] = self._record.strikes.get(key, 0) + 1
            if is_certain or strikes >= _MOST_STRIKES:
                doing = "loaded" if key in loading + reloading else "ran"
                said = "\n".join(
                    [f"The server crashed while this model {doing}", *filter(None, lines)]
                )
                self.bar(key, Failure(Reason.CRASHED, said))
