"""The built-in runtime."""

from pathlib import Path

from npuserve_runtime.contract import layout
from npuserve_runtime.contract.config import ServingConfig


def main(arguments: list[str]) -> None:
    """`npuserve-runtime serve`."""
    # Imported here, because images that mount the HTTP routes in another server lack uvicorn.
    from npuserve_runtime.server.process import serve
    from npuserve_runtime.server.uvicorn_ext.listeners import Addresses

    serve(Path(layout.MODEL_DIR), ServingConfig.from_environment(), Addresses(host=None))
