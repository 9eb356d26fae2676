"""One model in the simulated world, and what must always hold of it."""

from dataclasses import dataclass, field
from datetime import datetime

from npuserve.api.model import InferenceModel
from npuserve.plan.observed import Observed
from npuserve.render.revision import Revision
from tests.support.simulation.controller import NAMESPACE


@dataclass
class Model:
    name: str
    spec: dict
    namespace: str = NAMESPACE
    resource: InferenceModel | None = None
    children: dict = field(default_factory=dict)
    # What the last plan was given. None asks for a reconcile.
    last_seen: Observed | None = None
    requeue_at: datetime | None = None
    writes: int = 0
    # How many replicas a rollout must keep, but for one. Faults and scaling lower it.
    entitled: int = 0
    disturbed_at: datetime | None = None
    least_serving: int = 0
    reasons: list = field(default_factory=list)
    # What served first, and so was never judged.
    first_content: str | None = None
    # The revision that the latest edit was made to ask for, after a rollback by hand.
    committed: str | None = None
    # What it asked for when a rollback by hand was accepted.
    spec_at_rollback: object = None

    @property
    def key(self):
        return self.namespace, self.name

    @property
    def status(self):
        return self.resource.status

    @property
    def replicas(self):
        return 0 if self.resource.spec.suspend else self.resource.spec.replicas

    @property
    def reason(self):
        return self.status.condition("Ready").reason

    @property
    def message(self):
        return self.status.condition("Ready").message

    def holds(self, condition):
        found = self.status.condition(condition)
        return found is not None and found.status == "True"

    def of_kind(self, kind):
        return [body for (each, _), body in self.children.items() if each == kind]


def check_conditions(status):
    holding = [c.type for c in status.conditions if c.status == "True"]
    assert len({"Ready", "Reconciling", "Stalled"}.intersection(holding)) == 1
    assert ("Available" in holding) == (status.ready_replicas > 0)
    assert status.condition("Ready").message


def check_last_good_is_kept(model):
    last_good = model.status.rollout.last_good
    stored = (Revision.from_json(body["data"]).name for body in model.of_kind("ControllerRevision"))
    running = (
        body["metadata"]["labels"]["npuserve.io/revision"] for body in model.of_kind("Deployment")
    )
    assert last_good is None or last_good in running or last_good in stored
