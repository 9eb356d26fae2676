"""The operator's process: wait for the Lease, lead, and stop when it is lost."""

import asyncio
import contextlib
import os
import signal
import socket

from npuserve.controller.leader import Leader
from npuserve.controller.lease import Lease
from npuserve.controller.probes import serving_probes
from npuserve.controller.tasks import until_first_ends
from npuserve.kube_client.client import Client, load_configuration
from npuserve.settings import Settings
from npuserve_runtime.contract.failure import Failure
from npuserve_runtime.contract.reasons import Reason


async def run_operator(settings: Settings, lease_namespace: str, port: int) -> None:
    stop = asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, stop.set)

    pod_name = os.environ.get("POD_NAME")
    configuration = await load_configuration()
    async with contextlib.AsyncExitStack() as stack:
        lease_client = Client(configuration)
        stack.push_async_callback(lease_client.close)
        # A restarted container has its pod's name, and so takes its own Lease back at once.
        lease = Lease(
            lease_client, lease_namespace, pod_name or f"{socket.gethostname()}-{os.getpid()}"
        )
        stack.push_async_callback(lease.release)
        client = Client(configuration, may_write=lease.is_held)
        stack.push_async_callback(client.close)
        leader = Leader(client, settings)
        await stack.enter_async_context(
            serving_probes(leader, lease, None if pod_name else "127.0.0.1", port)
        )
        await until_first_ends(stop.wait(), _lead(leader, lease))


async def _lead(leader: Leader, lease: Lease) -> None:
    await lease.acquire()
    await until_first_ends(leader.run(), lease.renew_until_lost())
    if not lease.is_held():
        raise Failure(
            Reason.LEASE_LOST, "the Lease could not be renewed, so another operator may lead"
        )
