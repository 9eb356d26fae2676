"""Keeps a pod's members what the table says, and tells whether the pod is ready."""

import asyncio
import logging
import time
from collections.abc import Iterator
from pathlib import Path

from npuserve_runtime import logs
from npuserve_runtime.contract.failure import Failure, Reason
from npuserve_runtime.contract.pool import Pool, Report
from npuserve_runtime.pool.host import Host
from npuserve_runtime.pool.member import Member
from npuserve_runtime.pool.revision import Revision

_log = logging.getLogger(__name__)

# A member that has left the table serves on until every node's proxy has stopped leading here.
_LEAVING_SECONDS = 5
# A store that is away, or a new member that is slow, keeps a pod's other members waiting this long.
_PATIENCE_SECONDS = 60


class Members:
    def __init__(self, host: Host, own_revision: str | None) -> None:
        self._host, self._own_revision = host, own_revision
        self._pool: Pool | None = None
        # Both by uid and port.
        self._members: dict[tuple[str, int], Member] = {}
        self._left_at: dict[tuple[str, int], float] = {}
        self._closing: dict[Member, asyncio.Task[None]] = {}
        self._in_use: set[Path] = set()
        self._started_at = time.monotonic()
        self.is_ready = self.is_draining = False

    def __iter__(self) -> Iterator[Member]:
        return iter(self._members.values())

    def revisions(self) -> Iterator[tuple[Member, Revision]]:
        for member in *self, *self._closing:
            for revision in *member.revisions.values(), *member.retiring:
                yield member, revision

    def follow(self, pool: Pool) -> None:
        self._pool, self._host.has_news = pool, True
        listed = {(entry.uid, entry.port): entry for entry in pool.members}
        for key, entry in listed.items():
            with logs.for_member(entry.name):
                if key not in self._members:
                    self._members[key] = Member(self._host, entry)
                self._members[key].follow(entry)
        # One that is only left with lookups no longer serves here.
        gone = {key for key in self._members if key not in listed or not listed[key].revisions}
        gone = {key for key in gone if key not in listed or self._members[key].active}
        self._left_at = {key: self._left_at.get(key, time.monotonic()) for key in gone}
        self._declare_in_use()

    def tend(self) -> None:
        """Call it often. Raises Failure if this pod is on trial and a member fails in it."""
        now = time.monotonic()
        for key in [key for key, at in self._left_at.items() if now - at > _LEAVING_SECONDS]:
            member = self._members.pop(key)
            del self._left_at[key]
            with logs.for_member(member.entry.name):
                self._closing[member] = asyncio.create_task(self._close(member))
            if self._pool:
                self.follow(self._pool)
        if self._pool and not self.is_ready:
            # All are asked, since any of them may end the trial.
            awaited = [each for each in self if not self._is_settled(each, self._pool)]
            self.is_ready = not awaited
            if self.is_ready:
                _log.info("ready, with %d members", sum(each.is_serving for each in self))

    def retry_ports(self) -> None:
        for member in self:
            with logs.for_member(member.entry.name):
                member.open_ports()
        self._declare_in_use()

    def report(self) -> Report:
        # Those that have left come first, since one may be back on another port.
        members = sorted(self._members.items(), key=lambda item: item[0] not in self._left_at)
        return Report(
            version=self._pool.version if self._pool else "",
            members={key[0]: each.report(is_leaving=key in self._left_at) for key, each in members},
        )

    async def drain(self, *, gently: bool) -> None:
        self.is_draining = True
        await asyncio.gather(*(each.close(gently=gently) for each in self), *self._closing.values())

    async def _close(self, member: Member) -> None:
        await member.close(gently=True)
        await member.finish_unloading()
        del self._closing[member]
        _log.info("it has left the pool")

    def _declare_in_use(self) -> None:
        folders = {revision.folder for _, revision in self.revisions()}
        if folders != self._in_use:
            self._host.store.declare_in_use(folders)
            self._in_use = folders

    def _is_settled(self, member: Member, pool: Pool) -> bool:
        fault, entry = member.fault, member.entry
        has_left = (entry.uid, entry.port) in self._left_at
        if member.is_serving or has_left or entry.serving is None:
            return True
        has_waited = time.monotonic() - self._started_at > _PATIENCE_SECONDS
        if not entry.is_required:
            return fault is not None or has_waited
        if fault is None:
            return False
        if pool.last_good in (None, self._own_revision):
            return fault.is_fatal or has_waited
        if fault.is_fatal:
            message = f"The member {entry.name} fails in this revision of the pool: {fault.message}"
            raise Failure(Reason.MEMBER_FAILED, message)
        return False
