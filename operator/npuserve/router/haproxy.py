"""HAProxy as a child process: its admin socket, its output and its end."""

import asyncio
import contextlib
import csv
import logging
import re
import tempfile
from collections.abc import AsyncIterator, Callable
from pathlib import Path

from npuserve.router import config

_log = logging.getLogger(__name__)

_PROMPT = b"\n> "
_ANSWER_SECONDS = 30
_MAX_ANSWER_BYTES = 16 << 20
# About generic backends, of which there are a thousand. The router logs changes by model.
_ROUTINE = re.compile(r": (CLI : )?((Backup )?Server |'server |backend '|Proxy |Running on backup)")
_CONFIRMATIONS = ("New server registered", "IP changed", "no need to change")


class HaproxyError(Exception):
    pass


class Haproxy:
    """Only one task may send commands."""

    def __init__(
        self,
        process: asyncio.subprocess.Process,
        reader: asyncio.StreamReader,
        writer: asyncio.StreamWriter,
        folder: Path,
    ) -> None:
        self.folder = folder
        self._process, self._reader, self._writer = process, reader, writer

    async def ask(self, command: str) -> str:
        self._writer.write(command.encode() + b"\n")
        try:
            async with asyncio.timeout(_ANSWER_SECONDS):
                answer = await self._reader.readuntil(_PROMPT)
        except (OSError, asyncio.IncompleteReadError) as error:
            raise HaproxyError(f"HAProxy has died or hangs: {error!r}") from None
        return answer.removesuffix(_PROMPT).decode().strip()

    async def do(self, command: str) -> None:
        answer = await self.ask(command)
        if answer and not answer.startswith(_CONFIRMATIONS):
            raise HaproxyError(f"HAProxy refused {command!r}: {answer}")

    async def backend_stats(self, backend: str) -> dict[str, str]:
        [row] = await self._stats(f"{backend} 2 -1")
        return row

    async def server_stats(self, backend: str) -> dict[str, dict[str, str]]:
        return {row["svname"]: row for row in await self._stats(f"{backend} 4 -1")}

    async def stick_table(self, name: str) -> dict[int, dict[str, int]]:
        lines = (await self.ask(f"show table {name}")).splitlines()[1:]
        rows = ({k: int(v) for k, v in re.findall(r"(\w+)=(\d+)", line)} for line in lines)
        return {row["key"]: row for row in rows}

    async def open_requests(self) -> int:
        return sum(row["conn_cur"] for row in (await self.stick_table(config.TOTAL_TABLE)).values())

    async def open_connections(self) -> int:
        return int(re.findall(r"^CurrConns: (\d+)", await self.ask("show info"), re.MULTILINE)[0])

    async def stop_accepting(self) -> None:
        """Also tells callers to reconnect. After SIGUSR1, no server could be changed any more."""
        for frontend in await self._stats("-1 1 -1"):
            if frontend["pxname"] != config.INNER:
                await self.do(f"shutdown frontend {frontend['pxname']}")

    async def read_events(self, on_line: Callable[[str], None]) -> None:
        assert self._process.stdout
        async for line in self._process.stdout:
            on_line(line.decode(errors="replace"))
        raise HaproxyError(f"HAProxy ended with status {await self._process.wait()}")

    async def _stats(self, selection: str) -> list[dict[str, str]]:
        text = await self.ask(f"show stat {selection}")
        return list(csv.DictReader(text.removeprefix("# ").splitlines()))


class Map:
    """One of HAProxy's maps. Keys and values must be single words that the router has made."""

    def __init__(self, haproxy: Haproxy, name: str) -> None:
        self._haproxy, self._name = haproxy, name
        self._entries: dict[str, str] = {}

    async def set(self, key: str, value: str) -> None:
        if self._entries.get(key) != value:
            verb = "set" if key in self._entries else "add"
            await self._haproxy.do(f"{verb} map {self._name} {key} {value}")
            self._entries[key] = value

    async def remove(self, key: str) -> None:
        if self._entries.pop(key, None) is not None:
            await self._haproxy.do(f"del map {self._name} {key}")

    async def replace(self, entries: dict[str, str]) -> None:
        for key in self._entries.keys() - entries.keys():
            await self.remove(key)
        for key, value in entries.items():
            await self.set(key, value)


@contextlib.asynccontextmanager
async def running_haproxy(host: str | None) -> AsyncIterator[Haproxy]:
    with tempfile.TemporaryDirectory(prefix="router-") as name:
        folder, pipe = Path(name), asyncio.subprocess.PIPE
        command = ("haproxy", "-db", "-f", config.write_config(folder, host))
        process = await asyncio.create_subprocess_exec(
            *command, cwd=folder, stdout=pipe, stderr=pipe
        )
        relaying = asyncio.create_task(_relay_messages(process))
        try:
            reader, writer = await _connect(process, folder / config.ADMIN_SOCKET)
            with contextlib.closing(writer):
                haproxy = Haproxy(process, reader, writer, folder)
                await haproxy.do("prompt")
                yield haproxy
        finally:
            with contextlib.suppress(ProcessLookupError):
                process.kill()
            await relaying
            await process.communicate()


async def _connect(
    process: asyncio.subprocess.Process, path: Path
) -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
    while process.returncode is None:
        with contextlib.suppress(FileNotFoundError, ConnectionRefusedError):
            return await asyncio.open_unix_connection(path, limit=_MAX_ANSWER_BYTES)
        await asyncio.sleep(0.02)
    raise HaproxyError(f"HAProxy did not start: it ended with status {process.returncode}")


async def _relay_messages(process: asyncio.subprocess.Process) -> None:
    assert process.stderr
    async for line in process.stderr:
        message = line.decode(errors="replace").strip()
        if message and not _ROUTINE.search(message):
            _log.warning("%s", message)
