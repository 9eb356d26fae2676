"""Our own server, which honours the whole batching policy."""

from npuserve.render.runtimes import base
from npuserve.render.runtimes.base import RuntimeDefinition, Server
from npuserve.render.variants import Variant


def _server(variant: Variant) -> Server:
    command = variant.runtime.command or ["npuserve-runtime", "serve"]
    return Server(command=command, is_live_while_loading=True)


BUILTIN = RuntimeDefinition(
    _server,
    fields={*base.MODEL_FIELDS, *base.BACKEND_FIELDS},
    advice=base.USE_A_FRAMEWORK | base.USE_CUSTOM,
    supports_api_key=True,
    takes_class_parameters=True,
)
