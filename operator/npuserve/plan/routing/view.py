"""What a model's plan knows of its namespace's router."""

from dataclasses import dataclass
from datetime import datetime

from npuserve.plan.conditions import Cause


@dataclass(frozen=True)
class RouterView:
    # The model's port in the routers' table.
    port: int | None = None
    # Why the table has no place for it, or the router cannot be made.
    refusal: Cause | None = None
    # Why the shared port does not serve it.
    why_unshared: str | None = None
    ready_routers: int = 0
    # Of a router that does not start.
    fault: Cause | None = None
    # Since when the operator has not known the state of a ready router.
    unreadable_since: datetime | None = None
    # Every ready router serves that port, and has a replica in rotation.
    is_listening: bool = False
    has_replicas: bool = False
    # The model's requests that wait in the routers.
    queued: int = 0
    # Callers may still be connected to that port.
    is_in_use: bool = False
