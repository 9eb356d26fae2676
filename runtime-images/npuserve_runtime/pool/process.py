"""The life of a pool's server: follow the table, watch the members, drain."""

import asyncio
import itertools
import logging
import os
import signal
from typing import Any, NoReturn

from npuserve_runtime import logs
from npuserve_runtime.contract.failure import Failure, Reason, report_failure
from npuserve_runtime.fetcher.store import POLL_SECONDS, TableFile
from npuserve_runtime.pool.host import Host
from npuserve_runtime.pool.members import Members
from npuserve_runtime.pool.pages import Pages
from npuserve_runtime.server.process import first_stop_signal
from npuserve_runtime.server.tuning import tune_process
from npuserve_runtime.server.uvicorn_ext.http1 import Http1Connection
from npuserve_runtime.server.uvicorn_ext.listeners import Addresses, Listener

_log = logging.getLogger(__name__)

_TICKS_PER_SECOND = round(1 / POLL_SECONDS)
# For the other members' requests, before a restart that a hang calls for.
_LAST_ANSWERS_SECONDS = 2
# For the SDKs to let go of the card.
_UNLOADING_SECONDS = 5


async def serve_pool(
    host: Host, table: TableFile, addresses: Addresses, own_revision: str | None
) -> None:
    stop_signal = first_stop_signal()
    members = Members(host, own_revision)
    pages = Pages(host, members)
    listeners = [
        Listener(pages, Http1Connection, addresses.host, port)
        for port in (addresses.http_port, addresses.metrics_port)
    ]
    listening = asyncio.gather(*(each.run_until_stopped() for each in listeners))
    # Before any member is loaded, since what is frozen is never collected.
    tune_process()
    _log.info("the pool's health is on %s and its metrics on %s", *(e.address for e in listeners))
    try:
        await _tend_until(stop_signal, host, members, table)
        _log.info("stopping: answering the requests that were accepted")
        draining = asyncio.create_task(members.drain(gently=await stop_signal == signal.SIGTERM))
        await _tend_until(draining, host, members, None)
        if unloading := [asyncio.create_task(each.finish_unloading()) for each in members]:
            await asyncio.wait(unloading, timeout=_UNLOADING_SECONDS)
    finally:
        host.crashes.clear()
    pages.end_feeds()
    for listener in listeners:
        listener.stop()
    await listening


async def _tend_until(
    end: asyncio.Future[Any], host: Host, members: Members, table: TableFile | None
) -> None:
    for tick in itertools.count():
        if table:
            if table.refresh() and table.pool:
                members.follow(table.pool)
            members.tend()
        if tick % _TICKS_PER_SECOND == 0:
            await _look_for_faults(host, members)
        if (await asyncio.wait([end], timeout=POLL_SECONDS))[0]:
            return


async def _look_for_faults(host: Host, members: Members) -> None:
    if not members.is_draining:
        members.retry_ports()
    for member, revision in list(members.revisions()):
        with logs.for_member(member.entry.name):
            fault = revision.loader.engine_fault()
            if fault and fault.reason is Reason.WORKER_FAILED:
                revision.fail(fault)
            elif fault:
                host.crashes.bar(revision.loader.key, fault)
                await _restart(host, members, member.entry.name, fault)


async def _restart(host: Host, members: Members, name: str, fault: Failure) -> NoReturn:
    """No thread can be ended, and the one that hangs may hold the card."""
    host.crashes.clear()
    report_failure(Failure(fault.reason, f"The member {name} hangs: {fault.message}"))
    if not members.is_draining:
        draining = asyncio.create_task(members.drain(gently=False))
        await asyncio.wait([draining], timeout=_LAST_ANSWERS_SECONDS)
    # An orderly exit would wait for that thread.
    os._exit(1)
