"""`install_interpreter.py FOLDER SPEC...`: installs from conda-forge, with conda's own library."""

import asyncio
import os
import sys

from rattler import VirtualPackage, install, solve


async def main(prefix, *specs):
    records = await solve(["conda-forge"], specs, virtual_packages=VirtualPackage.detect())
    await install(records, target_prefix=prefix, show_progress=False)


asyncio.run(main(*sys.argv[1:]))
# Python's own shutdown aborts if a thread of rattler's is still handing over the result.
os._exit(0)
