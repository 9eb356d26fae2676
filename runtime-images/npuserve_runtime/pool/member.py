"""One member in one pod: its own three ports, and the revision that answers on them."""

import asyncio
import contextlib
import logging
from collections.abc import Coroutine

from npuserve_runtime.contract import pool as contract
from npuserve_runtime.contract.failure import Failure
from npuserve_runtime.contract.pool import Fault, MemberReport
from npuserve_runtime.pool.host import Host
from npuserve_runtime.pool.residency import Unload
from npuserve_runtime.pool.revision import Revision
from npuserve_runtime.server.core.service import InferenceService
from npuserve_runtime.server.ports import Ports
from npuserve_runtime.server.uvicorn_ext.listeners import Addresses

_log = logging.getLogger(__name__)


class Member:
    """Its methods are called in a context that has `logs.MEMBER`."""

    def __init__(self, host: Host, entry: contract.Member) -> None:
        self._host, self.entry = host, entry
        self.service = InferenceService(host.config, beside=host.service)
        self.revisions: dict[str, Revision] = {}
        self.active: Revision | None = None
        # They no longer take requests, and have yet to finish theirs.
        self.retiring: set[Revision] = set()
        self._tasks: set[asyncio.Task[None]] = set()
        self._ports: Ports | None = None
        self._port_fault: Fault | None = None

    @property
    def fault(self) -> Fault | None:
        """Of the revision that should serve."""
        wanted = self.revisions.get(self.entry.serving or "")
        return self._port_fault or (wanted.fault if wanted else None)

    @property
    def is_serving(self) -> bool:
        return bool(self._ports and self.active and self.active.has_passed)

    def follow(self, entry: contract.Member) -> None:
        self.entry = entry
        self.open_ports()
        for listed in entry.revisions:
            if listed.name not in self.revisions:
                self.revisions[listed.name] = Revision(self._host, entry.uid, listed, self._choose)
            revision = self.revisions[listed.name]
            revision.loader.timeout = entry.load_timeout
            if listed.barred:
                revision.bar(listed.barred)
        self._choose()

    def open_ports(self) -> None:
        if self._ports or not self.entry.revisions:
            return
        port, self._host.has_news = self.entry.port, True
        try:
            ports = port, port + contract.GRPC_OFFSET, port + contract.METRICS_OFFSET
            self._ports = Ports(self.service, Addresses(self._host.address, *ports))
            self._port_fault = None
        except Failure as failure:
            self._port_fault = Fault.of(failure, is_fatal=False)

    def report(self, *, is_leaving: bool) -> MemberReport:
        uid, store, revisions = self.entry.uid, self._host.store, self.revisions.items()
        # One that is about to be unloaded must not win its callers back.
        staying = {each.name for each in self.entry.revisions if self._ports and not is_leaving}
        lookups = {name: store.outcome(uid, name) for name in self.entry.lookups}
        faults = {name: self._port_fault or each.fault for name, each in revisions}
        return MemberReport(
            serving=self.active.name if self.active else None,
            passed=[name for name, each in revisions if each.has_passed and name in staying],
            faults={name: fault for name, fault in faults.items() if fault},
            lookups={name: outcome for name, outcome in lookups.items() if outcome},
        )

    async def close(self, *, gently: bool) -> None:
        if self._ports:
            await self._ports.drain(gently)
            # The server's own watch deals with a device that hangs.
            with contextlib.suppress(Failure):
                await self._ports.close()
        for revision in list(self.revisions.values()):
            self._retire(revision, Unload.REMOVED, has_served=False)
        self.active = None

    async def finish_unloading(self) -> None:
        await asyncio.gather(*self._tasks)

    def _choose(self) -> None:
        """What serves goes on until the revision that the table names has passed here."""
        self._host.has_news = True
        wanted, before = self.revisions.get(self.entry.serving or ""), self.active
        if wanted and wanted.has_passed and wanted is not before:
            self.active = wanted
            self.service.configure(wanted.config)
            self.service.switch_to(wanted.loader.models)
            _log.info("revision %s is ready on port %d", wanted.name, self.entry.port)
        elif before is None and (fault := self.fault):
            self.service.why_empty = f"the model does not serve ({fault.reason}); see its status"
        if self.active:
            self.service.api_key = self.active.api_key
        listed = {each.name for each in self.entry.revisions}
        for revision in list(self.revisions.values()):
            if revision.name not in listed and revision is not self.active:
                self._retire(revision, Unload.REPLACED, has_served=revision.has_passed)

    def _retire(self, revision: Revision, cause: Unload, *, has_served: bool) -> None:
        async def retire() -> None:
            await revision.retire(cause, has_served=has_served)
            self.retiring.discard(revision)

        self.retiring.add(self.revisions.pop(revision.name))
        self._start(retire())

    def _start(self, work: Coroutine[None, None, None]) -> None:
        self._tasks.add(task := asyncio.create_task(work))
        task.add_done_callback(self._tasks.discard)
