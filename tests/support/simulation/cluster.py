"""What Kubernetes does with the plan's objects: ReplicaSets, the scheduler, kubelets and Jobs."""

import hashlib
import itertools
import json
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime, timedelta

from npuserve.plan.conditions import Cause
from npuserve.plan.fit import placement_of
from npuserve.plan.observed import Job, Node, Pod, Reading, Traffic
from npuserve_runtime.contract.artifact_request import REQUEST_VARIABLE
from npuserve_runtime.contract.config import CONFIG_VARIABLE
from npuserve_runtime.contract.failure import Reason

POOL = "npuserve.io/simulated-npu"
START = datetime(2030, 1, 1, tzinfo=UTC)
LOAD_SECONDS = 3
STOP_SECONDS = 6
REQUESTS_PER_SECOND = 10
LONGEST_BACKOFF_SECONDS = 10
ANY_MODEL = {"hub_folder": ".", "gguf_models": ["model.gguf"]}

FAULTS = {
    "crashes": Cause(Reason.MODEL_LOAD_FAILED, "The model is not ONNX.", is_fatal=True),
    "fails-checks": Cause(Reason.CHECKS_FAILED, "Check 1 got a wrong answer.", is_fatal=True),
    "hangs": None,
}


def digest_of(content):
    return f"sha256:{hashlib.sha256(content.encode()).hexdigest()}"


@dataclass(frozen=True)
class Priority:
    value: int
    preempts: bool = False


@dataclass(eq=False)
class SimulatedPod:
    model: str
    view: Pod
    template: dict
    is_job: bool = False
    # When the scheduler next tries it, or its kubelet next acts on it.
    due: datetime | None = None
    # The bytes that it fetched. The last word says how they behave: `v2 crashes`.
    content: str | None = None
    # Whether it became ready again after its node was lost.
    has_recovered: bool = False
    # The requests that it has answered, but for its checks.
    answered: float = 0
    grace_seconds: int | None = None

    @property
    def cards(self):
        limits = self.template["spec"]["containers"][0]["resources"].get("limits", {})
        return int(limits.get(POOL, 0))

    @property
    def checks(self):
        sidecars = [c for c in self.template["spec"]["initContainers"] if c["name"] == "checks"]
        configs = [v["value"] for c in sidecars for v in c["env"] if v["name"] == CONFIG_VARIABLE]
        return sum(len(json.loads(each)["checks"]) for each in configs)

    @property
    def serves(self):
        return self.view.ready_since is not None and self.view.deletion_timestamp is None

    def set(self, **fields):
        self.view = replace(self.view, **fields)


@dataclass
class Cluster:
    random: object
    nodes: dict
    now: datetime = START
    # The content at each URI. With `versioned`, all that was ever there can still be fetched.
    store: dict = field(default_factory=dict)
    versioned: bool = False
    pods: list = field(default_factory=list)
    # By model and name: the Deployment's spec, and the Job.
    deployments: dict = field(default_factory=dict)
    jobs: dict = field(default_factory=dict)
    foreign_cards: dict = field(default_factory=dict)
    on_stop: object = None
    on_place: object = None
    # Each model's, by the model's name.
    namespaces: dict = field(default_factory=dict)
    priorities: dict = field(default_factory=dict)
    # The most cards of a namespace, and why Deployments cannot make pods because of that.
    quotas: dict = field(default_factory=dict)
    refusals: dict = field(default_factory=dict)
    # What admission adds to the spec of each serving pod.
    admitted: dict = field(default_factory=dict)
    # If set, a queue gates each serving pod, and admits as many as have this many cards.
    queue_cards: int | None = None
    # The only pods that get requests. None means all.
    called: list | None = None
    # The contents whose pods' metrics cannot be read.
    unreadable: set = field(default_factory=set)
    # What the nodes' caches hold, as pairs of a node and a digest.
    cached: set = field(default_factory=set)
    # How long a pod takes to start and to stop, and what a Job sees in each content.
    load_seconds: float = LOAD_SECONDS
    stop_seconds: float = STOP_SECONDS
    seen_in: dict = field(default_factory=dict)
    _counted_at: datetime = START
    _contents: dict = field(default_factory=dict)
    _serial: object = field(default_factory=itertools.count)

    @classmethod
    def with_cards(cls, random, cards, **options):
        nodes = {"cpu": Node("cpu", {}, {})}
        for number, count in enumerate(cards, start=1):
            labels = {f"{POOL}.product": f"SIM-{number}", f"{POOL}.driver.major": str(number)}
            nodes[f"npu-{number}"] = Node(f"npu-{number}", labels, {POOL: count})
        return cls(random, nodes, **options)

    def upload(self, uri, content):
        self.store[uri] = content
        self._contents[digest_of(content)] = content

    def content_of(self, digest):
        return self._contents[digest]

    def keep_connections(self):
        """The callers stay with the pods that serve now."""
        self.called = [pod for pod in self.pods if pod.serves]

    def serving(self, model):
        return [pod for pod in self.pods if pod.model == model and pod.serves]

    def free_cards(self, node):
        held = sum(pod.cards for pod in self.pods if pod.view.node == node)
        return self.nodes[node].allocatable.get(POOL, 0) - held - self.foreign_cards.get(node, 0)

    def after(self, seconds):
        return self.now + timedelta(seconds=seconds)

    @property
    def next_due(self):
        return min((pod.due for pod in self.pods if pod.due), default=None)

    def create_job(self, model, body):
        uid = body["metadata"]["uid"]
        self.jobs[model, body["metadata"]["name"]] = Job(body["metadata"]["name"], uid, self.now)
        template = body["spec"]["template"]
        pod = self._add_pod(model, uid, template, is_job=True)
        pod.set(node=template["spec"].get("nodeName", "cpu"), has_started=True)
        pod.due = self.after(2)

    def delete_job(self, model, name):
        job = self.jobs.pop((model, name))
        self.pods = [pod for pod in self.pods if pod.view.parent != job.uid]

    def stop(self, pod, grace_seconds=None):
        if pod.view.node is None:
            self.pods.remove(pod)
        else:
            pod.grace_seconds = (
                grace_seconds or pod.template["spec"]["terminationGracePeriodSeconds"]
            )
            pod.set(deletion_timestamp=self.after(pod.grace_seconds), fault=None)
            pod.due = self.after(min(self.stop_seconds, pod.grace_seconds + 1))

    def change_node(self, name, **fields):
        self.nodes = self.nodes | {name: replace(self.nodes[name], **fields)}
        self.retry_waiting_pods()

    def set_node_ready(self, name, is_ready):
        self.nodes = self.nodes | {name: replace(self.nodes[name], is_ready=is_ready)}
        for pod in self.pods:
            if pod.view.node == name and not pod.is_job:
                pod.set(ready_since=None, unready_since=pod.view.unready_since or self.now)
                pod.due = self.after(LOAD_SECONDS) if is_ready else None
        self.retry_waiting_pods()

    def retry_waiting_pods(self):
        for pod in self.pods:
            if pod.view.node is None and pod.due is None:
                pod.due = self.after(self.random.randint(0, LONGEST_BACKOFF_SECONDS))

    def readings(self, model):
        def reading(pod):
            requests = pod.answered + pod.checks
            errors = pod.answered / 2 if pod.content.endswith("errs") else 0
            seconds = requests * (0.5 if pod.content.endswith("dawdles") else 0.01)
            traffic = Traffic(requests - errors, errors, seconds, requests)
            if pod.content.endswith("refuses"):
                traffic = Traffic(pod.checks, 0, seconds, requests, client_errors=pod.answered)
            if pod.content.endswith("stalls"):
                checks = Traffic(pod.checks, 0, pod.checks * 0.01, pod.checks)
                return Reading(checks, checks, in_flight=pod.answered)
            return Reading(traffic, traffic)

        return {
            pod.view.uid: reading(pod)
            for pod in self.serving(model)
            if pod.content not in self.unreadable
        }

    def tick(self):
        seconds, self._counted_at = (self.now - self._counted_at).total_seconds(), self.now
        for pod in self.pods:
            if pod.serves and (self.called is None or pod in self.called):
                pod.answered += REQUESTS_PER_SECOND * seconds
        self._scale_deployments()
        self._lift_gates()
        due = [pod for pod in self.pods if pod.due and pod.due <= self.now]
        self.random.shuffle(due)
        for pod in due:
            pod.due = None
            if pod.is_job:
                self._run_job(pod)
            elif pod.view.node is None:
                self._schedule(pod)
            elif self.nodes[pod.view.node].is_ready:
                self._run_or_end(pod)

    def _add_pod(self, model, parent, template, **fields):
        uid = f"pod-{next(self._serial)}"
        pod = SimulatedPod(model, Pod(uid, uid, self.now, parent), template, due=self.now, **fields)
        self.pods.append(pod)
        return pod

    def _scale_deployments(self):
        live = {}
        for pod in self.pods:
            if not pod.is_job and pod.view.deletion_timestamp is None:
                live.setdefault((pod.model, pod.view.parent), []).append(pod)
        for key in sorted(live.keys() | self.deployments.keys()):
            pods, spec = live.get(key, []), self.deployments.get(key, {"replicas": 0})
            self.refusals.pop(key, None)
            for _ in range(spec["replicas"] - len(pods)):
                self._admit(key, spec["template"])
            # A ReplicaSet keeps ready pods longest, then those that have a node or are not marked.
            pods.sort(
                key=lambda pod: (
                    not pod.serves,
                    not pod.view.node,
                    pod.view.is_marked,
                    self.random.random(),
                )
            )
            for pod in pods[spec["replicas"] :]:
                served = pod.serves
                self.stop(pod)
                if served and self.on_stop:
                    self.on_stop(pod)

    def _admit(self, key, template):
        spec, namespace = template["spec"] | self.admitted, self.namespaces[key[0]]
        pod = self._add_pod(*key, template | {"spec": spec})
        pod.set(placement=placement_of(spec), priority=self._priority(pod).value)
        pod.set(may_preempt=self._priority(pod).preempts)
        if self.queue_cards is not None and pod.cards:
            pod.set(gates=("example.com/queue",))
        if (limit := self.quotas.get(namespace)) is not None:
            used = sum(p.cards for p in self.pods if self.namespaces[p.model] == namespace)
            if used > limit:
                self.pods.remove(pod)
                amounts = {"requested": pod.cards, "used": used - pod.cards, "limited": limit}
                listed = ", ".join(f"{name}: requests.{POOL}={n}" for name, n in amounts.items())
                self.refusals[key] = f"exceeded quota: cards, {listed}"

    def _lift_gates(self):
        for pod in (pod for pod in self.pods if pod.view.gates):
            used = sum(each.cards for each in self.pods if not each.view.gates)
            if self.queue_cards is None or used + pod.cards <= self.queue_cards:
                pod.set(gates=())
                pod.due = self.now

    def _priority(self, pod):
        return self.priorities.get(pod.template["spec"].get("priorityClassName"), Priority(0))

    def matching_nodes(self, pod):
        spec = pod.template["spec"]
        tolerated = {each["key"] for each in spec.get("tolerations", [])}
        return [
            name
            for name, node in self.nodes.items()
            if node.is_ready and not node.is_cordoned
            if spec.get("nodeSelector", {}).items() <= node.labels.items()
            if {taint["key"] for taint in node.taints} <= tolerated
        ]

    def _room_for(self, pod, node):
        nominated = (p for p in self.pods if p.view.nominated_node == node and p is not pod)
        promised = sum(p.cards for p in nominated if p.view.priority >= pod.view.priority)
        return self.free_cards(node) - promised

    def _schedule(self, pod):
        if pod.view.gates:
            return
        matching = self.matching_nodes(pod)
        roomy = [name for name in matching if self._room_for(pod, name) >= pod.cards]
        if roomy:
            node = self.random.choice(roomy) if pod.cards else roomy[0]
            pod.set(node=node, unschedulable=None, nominated_node=None, has_started=True)
            pod.due = self.after(self.load_seconds)
            if self.on_place:
                self.on_place(pod)
            return
        pod.set(unschedulable=f"Insufficient {POOL}" if matching else "no node matches")
        if self._priority(pod).preempts and not pod.view.nominated_node:
            self._preempt_for(pod, matching)

    def _preempt_for(self, pod, nodes):
        for victim in self.pods:
            node = victim.view.node
            is_lower = victim.view.priority < pod.view.priority
            if node in nodes and is_lower and self.free_cards(node) + victim.cards >= pod.cards:
                victim.set(is_preempted=True)
                self.stop(victim)
                pod.set(nominated_node=node)
                return

    def _fetch(self, container, node):
        """Returns the content, or else the fault."""
        request = json.loads(
            next(v["value"] for v in container["env"] if v["name"] == REQUEST_VARIABLE)
        )
        has_cache = "cacheDir" in request
        if has_cache and (node, request.get("digest")) in self.cached:
            return self._contents[request["digest"]], None
        content, fault = self.download(request)
        if has_cache and content:
            self.cached.add((node, digest_of(content)))
        return content, fault

    def download(self, request):
        content = self.store.get(request["uri"])
        if content is None:
            return None, Cause(Reason.ARTIFACT_NOT_FOUND, f"{request['uri']} is empty.")
        if request.get("digest", digest_of(content)) == digest_of(content):
            return content, None
        if self.versioned and request["digest"] in self._contents:
            return self._contents[request["digest"]], None
        return None, Cause(Reason.DIGEST_MISMATCH, "Other bytes are there now.", is_fatal=True)

    def _run_job(self, pod):
        key, job = next(item for item in self.jobs.items() if item[1].uid == pod.view.parent)
        content, fault = self._fetch(pod.template["spec"]["containers"][0], pod.view.node)
        if content:
            result = {
                "digest": digest_of(content),
                "contents": self.seen_in.get(content, ANY_MODEL),
            }
            pod.set(result=json.dumps(result), fault=None, has_ended=True)
            self.jobs[key] = replace(job, completed_at=self.now)
        elif pod.view.fault is None:
            pod.set(fault=fault)
            pod.due = self.after(40)
        else:
            self.pods.remove(pod)
            self.jobs[key] = replace(job, has_failed=True)

    def _run_or_end(self, pod):
        if pod.view.deletion_timestamp:
            self.pods.remove(pod)
            self.retry_waiting_pods()
            return
        fault = None
        if pod.content is None:
            pod.content, fault = self._fetch(
                pod.template["spec"]["initContainers"][0], pod.view.node
            )
        behaviour = pod.content and pod.content.split()[-1]
        if fault or behaviour in FAULTS:
            fault = fault or FAULTS[behaviour]
            pod.set(fault=fault, is_backing_off=fault is not None)
        else:
            pod.has_recovered = pod.view.unready_since is not None
            pod.set(ready_since=self.now, unready_since=None)
