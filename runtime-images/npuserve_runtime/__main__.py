"""`npuserve-runtime COMMAND`: the entry point of every container that runs our code.

Stored revisions name these commands, so a command keeps its name and meaning for ever.
"""

import importlib
import sys

from npuserve_runtime import bundled
from npuserve_runtime.contract import layout
from npuserve_runtime.contract.failure import Failure, report_failure
from npuserve_runtime.first_process import obey_sigterm

# Imported on demand: each image installs only what its own commands need.
_MODULES = {
    "serve": "server",
    "pool": "pool",
    "fetch-members": "fetcher.members",
    "resolve": "fetcher.resolve",
    "fetch": "fetcher.fetch",
    "node-cache": "node_cache.daemon",
    "device-plugin": "device_plugin",
    "triton-prepare": "frameworks.triton",
    "ray-serve": "frameworks.ray_serve",
    "bentoml": "frameworks.bentoml",
    "restore-compiled": "compile_cache",
    "gate": "checks",
    "sidecar": "sidecar.process",
}
_RUN_USERS_CODE = ("serve", "ray-serve", "bentoml")


def main() -> None:
    obey_sigterm()
    command, *arguments = sys.argv[1:] or [""]
    if command not in _MODULES:
        sys.exit(f"usage: npuserve-runtime {{{','.join(_MODULES)}}}")
    try:
        if command in _RUN_USERS_CODE:
            bundled.activate(layout.MODEL_DIR)
        importlib.import_module(f"npuserve_runtime.{_MODULES[command]}").main(arguments)
    except Failure as failure:
        report_failure(failure)
        sys.exit(1)


if __name__ == "__main__":
    main()
