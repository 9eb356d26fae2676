"""The steps that the tests of shared cards have in common."""

from tests.support.simulation.cluster import Priority
from tests.support.simulation.sharing import sleeper

WIDE = {"accelerator": {"type": "simulated-npu", "count": 2}}


def start(world, name, content="v1", **spec):
    model = world.apply(name, content, **spec)
    world.run(60, until=lambda: model.resource.status.conditions and model.holds("Available"))
    return model


def asleep(world, name, **spec):
    """A model that has served before. It leaves its card again."""
    model = start(world, name, **spec | sleeper(idleAfter="5s"))
    world.run(60, until=lambda: not any(pod.model == name for pod in world.cluster.pods))
    world.apply(name, **sleeper() | spec)
    return model


def with_priorities(world):
    world.cluster.priorities = {"low": Priority(-1), "high": Priority(1)}
    return world


def priority(name):
    return {"pod": {"priorityClassName": name}}


def answer(world, name, within=30):
    world.call(name)
    world.run(within, until=lambda: name not in world.callers)
