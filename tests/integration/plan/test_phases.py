"""The rollout's phases, over scripted rollouts that take every transition and some random ones."""

import re
from dataclasses import replace
from itertools import pairwise

import pytest

import npuserve.plan
from hack.common import ROOT
from npuserve.api.status import ModelStatus
from npuserve.plan import plan
from npuserve.plan.rollout import phases
from npuserve.plan.rollout.state import Phase
from tests.integration.plan.test_random_histories import run_history
from tests.support.simulation.world import World

CANARY = {"canary": {"duration": "20s"}, "deadline": "1m"}


def update(world, content, until=None, **spec):
    model = world.apply(content=content, **spec)
    world.run(200, until=until and (lambda: model.status.phase == until))
    return model


def run_scripted_rollouts():
    world = World(cards=[3])
    update(world, "v1", replicas=2)
    model = update(world, "v2")
    for revision in None, model.status.revision:
        world.ask(model, "Rollback", revision)
        world.run(200)
    update(world, "v3 crashes")
    update(world, "v2")
    update(world, "v3 crashes")
    update(world, "v4 errs", rollout=CANARY)

    # A canary is interrupted by scaling to zero, and then one by reverting the edit.
    update(world, "v5", until="Canary")
    update(world, None, replicas=0)
    update(world, None, replicas=2)
    update(world, "v6", until="Canary")
    update(world, "v5")

    # The second replica of a verified revision finds other bytes.
    update(world, "v7", until="Progressing")
    world.cluster.upload(world.models["m"].spec["artifact"]["uri"], "overwritten")
    update(world, None)

    # With no spare card, the first canary runs on the fallback.
    world = World(cards=[1])
    update(world, "v1", fallbacks=[{"accelerator": {"type": "cpu"}}], rollout=CANARY)
    update(world, "v2")


@pytest.fixture(scope="module")
def reconciles():
    """The context of each plan, and the phases that the plan went through."""
    seen = []
    advance, transition = phases.advance, phases.transition

    def recording_advance(desired, replicas, context, *others):
        seen.append((context, []))
        return advance(desired, replicas, context, *others)

    def recording_transition(rollout, *others):
        seen[-1][1].append(rollout.phase)
        return transition(rollout, *others)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(npuserve.plan, "advance", recording_advance)
        patch.setattr(phases, "transition", recording_transition)
        run_scripted_rollouts()
        for seed in range(10):
            run_history(seed)
    return seen


def test_the_diagram_has_the_transitions_that_the_code_makes_and_no_others(reconciles):
    made = set()
    for context, path in reconciles:
        before = context.model.status.phase
        if not path:
            made.add(("[*]", "Resolving"))
        elif before not in path:
            # Another revision is desired. The page says that this can happen in any phase.
            made.add(("revision", path[0]))
            if before == "Resolving":
                made.add((before, "revision"))
        made.update(pairwise(path))

    page = (ROOT / "docs/rollout-phases.md").read_text()
    assert set(re.findall(r"(\S+) --> (\w+)", page)) == made


def test_the_manual_and_kubectl_explain_name_every_phase():
    page = (ROOT / "docs/rollout-phases.md").read_text()
    assert re.findall(r"^\| `(\w+)` \|", page, re.MULTILINE) == list(Phase)
    description = ModelStatus.model_fields["phase"].description
    assert [phase for phase in Phase if phase not in description] == []


@pytest.mark.parametrize("stored_phase", [None, "OfANewerRelease"])
def test_a_status_that_another_release_stored_resumes_in_every_phase(reconciles, stored_phase):
    resumed, keys = set(), set()
    for context, _ in reconciles:
        observed, model = context.observed, context.model
        stored = model.status.to_json()
        status = ModelStatus.from_json(stored | {"phase": stored_phase})
        inherited = replace(observed, model=model.model_copy(update={"status": status}))
        ours, theirs = (plan(each, context.settings, context.now) for each in (observed, inherited))
        assert theirs == ours
        if ours.status.phase == model.status.phase:
            resumed.add(ours.status.phase)
        keys.update(stored.get("rollout", {}))
    assert resumed == set(Phase)
    # Release 0.1.0 spells them so.
    assert {"proven", "provenOnFallback", "canaryStartedAt", "claim"} <= keys
