"""Notices that an application waits for resources that the pod will never have."""

import os
import threading
import time
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping

from npuserve_runtime.contract.config import Hardware
from npuserve_runtime.contract.failure import Failure, Reason, report_failure

_Resources = Mapping[str, float]
_INTERVAL_SECONDS = 0.5
# Actors that together want too much may still take turns, so such a shortage must last.
_CHECKS_BEFORE_GIVING_UP = 20
_ROUNDING = 1e-6


class DemandWatch:
    """Ends the process on an unmet demand, since the main thread may be blocked inside Ray."""

    def __init__(self, hardware: Hardware) -> None:
        self._hardware = hardware
        self._finished = threading.Event()
        self._thread = threading.Thread(target=self._watch, name="demand", daemon=True)

    def start(self) -> None:
        if self._thread.ident is None:
            self._thread.start()

    def finish(self) -> None:
        """Returns once every actor made so far has room, whether or not start-up waited for it."""
        self._finished.set()
        self._thread.join()

    def _watch(self) -> None:
        import ray

        checks_short = 0
        while True:
            last_round = self._finished.is_set()
            if ray.is_initialized():
                total = ray.cluster_resources()
                actors = _actor_demands()
                for demand in [*actors, *_queued_demands()]:
                    if name := _short_resource(demand, total):
                        self._give_up(name, demand[name], total)
                together = _sum(actors)
                name = _short_resource(together, total)
                checks_short = checks_short + 1 if name else 0
                if name and checks_short >= _CHECKS_BEFORE_GIVING_UP:
                    self._give_up(name, together[name], total)
            if last_round and not checks_short:
                return
            time.sleep(_INTERVAL_SECONDS)

    def _give_up(self, name: str, demanded: float, total: _Resources) -> None:
        report_failure(_unmet_demand(name, demanded, total.get(name, 0), self._hardware))
        os._exit(1)


def _unmet_demand(name: str, demanded: float, present: float, hardware: Hardware) -> Failure:
    if name == hardware.ray_resource:
        remedy = "Raise spec.accelerator.count, or ask for fewer cards or replicas in the code."
    elif name == "CPU":
        remedy = f"Lower num_cpus in the code, or call ray.init(num_cpus={demanded:g}) in it."
    elif name == "memory":
        remedy = "Raise the memory limit in spec.pod.resources, or ask for less in the code."
    else:
        cards = (
            f"registers its cards as {hardware.ray_resource}"
            if hardware.ray_resource
            else "has no rayResource"
        )
        remedy = (
            f"The accelerator class {hardware.type} {cards}. Set spec.accelerator.type to a class "
            f"whose rayResource is {name}, or change what the code asks for."
        )
    return Failure(
        Reason.RAY_RESOURCE_UNAVAILABLE,
        f"The application needs {demanded:g} of the Ray resource {name}, "
        f"and the pod has {present:g}. {remedy}",
    )


def _short_resource(demand: _Resources, total: _Resources) -> str | None:
    for name, demanded in demand.items():
        # Ray makes these up itself: a placement group's share, or a limit of replicas per node.
        synthetic = "_group_" in name or name.startswith("node:__internal_implicit")
        if not synthetic and demanded > total.get(name, 0) + _ROUNDING:
            return name
    return None


def _sum(demands: Iterable[_Resources]) -> _Resources:
    together: Counter[str] = Counter()
    for demand in demands:
        together.update(demand)
    return together


def _actor_demands() -> list[_Resources]:
    from ray._private.state import state
    from ray.core.generated.gcs_pb2 import ActorTableData

    rows = state._connect_and_get_accessor().get_actor_table(None, None)
    actors = map(ActorTableData.FromString, rows)
    return [dict(actor.required_resources) for actor in actors if actor.state != actor.DEAD]


def _queued_demands() -> Iterator[_Resources]:
    """Those of tasks and placement groups."""
    from ray._private.worker import global_worker
    from ray.autoscaler.v2.sdk import get_cluster_resource_state

    state = get_cluster_resource_state(global_worker.gcs_client)
    for pending in state.pending_resource_requests:
        yield dict(pending.request.resources_bundle)
    for group in state.pending_gang_resource_requests:
        yield _sum(dict(request.resources_bundle) for request in group.requests)
