"""Our own server, which honours the whole batching policy."""

from npuserve.render.child import literal
from npuserve.render.runtimes.base import Server, refuse_fields
from npuserve.render.variants import Variant
from npuserve.settings import Settings


def render(variant: Variant, settings: Settings) -> Server:
    refuse_fields(
        variant, "runtime.application", advice="Set runtime.name to ray-serve or bentoml."
    )
    refuse_fields(
        variant, "runtime.ports", "runtime.readinessPath", advice="It is for the custom runtime."
    )
    command = variant.runtime.command or ["npuserve-runtime", "serve"]
    return Server(command=[literal(word) for word in command], is_live_while_loading=True)
