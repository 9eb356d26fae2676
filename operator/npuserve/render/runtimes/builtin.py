"""Our own server, which honours the whole batching policy."""

from npuserve.render.runtimes import base
from npuserve.render.runtimes.base import OUR_METRICS, RuntimeDefinition, Server
from npuserve.render.variants import Variant
from npuserve_runtime.contract.pool import LOAD_PATH

_POOL = Server(
    command=["npuserve-runtime", "pool"],
    grpc_port=None,
    is_live_while_loading=True,
    metrics=OUR_METRICS.model_copy(update={"path": LOAD_PATH}),
    requests={"cpu": "100m", "memory": "256Mi"},
)


def _server(variant: Variant) -> Server:
    if variant.pool_spec:
        return _POOL
    command = variant.runtime.command or ["npuserve-runtime", "serve"]
    return Server(command=command, is_live_while_loading=True)


BUILTIN = RuntimeDefinition(
    _server,
    fields={*base.MODEL_FIELDS, *base.BACKEND_FIELDS, "runtime.task"},
    advice=base.USE_A_FRAMEWORK | base.USE_CUSTOM,
    supports_api_key=True,
    takes_class_parameters=True,
)
