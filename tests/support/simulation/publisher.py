"""Stores the nodes, classes, Jobs and Deployments' refusals that have changed."""

from npuserve.kube_objects import kinds


class Publisher:
    def __init__(self):
        # Each object as the API server last had it.
        self._published = {}

    def publish(self, world):
        def has_changed(key, value):
            before, self._published[key] = self._published.get(key), value
            return before is not value

        for name, node in world.cluster.nodes.items():
            if has_changed((kinds.NODE, name), node):
                world.store(kinds.NODE, _node_body(node))
        for name, spec in world.classes.items():
            if has_changed((kinds.CLASS, name), spec):
                world.store(kinds.CLASS, {"metadata": {"name": name}, "spec": spec.to_json()})
        for name, priority in world.cluster.priorities.items():
            if has_changed((kinds.PRIORITY_CLASS, name), priority):
                body = {"metadata": {"name": name}, "value": priority.value}
                world.store(kinds.PRIORITY_CLASS, body)
        for model, name in (
            world.cluster.deployments if world.cluster.quotas or world.cluster.refusals else ()
        ):
            stored = world.api.objects[kinds.DEPLOYMENT, (world.models[model].namespace, name)]
            refusal = world.cluster.refusals.get((model, name))
            failure = {"type": "ReplicaFailure", "status": "True", "message": refusal}
            if stored.get("status", {}) != (status := {"conditions": [failure]} if refusal else {}):
                world.store(kinds.DEPLOYMENT, stored | {"status": status})
        for (model, name), job in world.cluster.jobs.items():
            if has_changed((kinds.JOB, name), job):
                stored = world.api.objects[kinds.JOB, (world.models[model].namespace, name)]
                status = {
                    "completionTime": job.completed_at and job.completed_at.isoformat(),
                    "conditions": [{"type": "Failed", "status": str(job.has_failed)}],
                }
                world.store(kinds.JOB, stored | {"status": status})


def _node_body(node):
    capacity = {name: n + (name in node.with_failed_cards) for name, n in node.allocatable.items()}
    return {
        "metadata": {"name": node.name, "uid": node.name, "labels": node.labels},
        "spec": {
            "taints": node.taints,
            "unschedulable": node.is_cordoned,
            "providerID": f"aws:///{node.name}" if node.is_in_cloud else "",
        },
        "status": {
            "allocatable": node.allocatable,
            "capacity": capacity,
            "conditions": [{"type": "Ready", "status": str(node.is_ready)}],
        },
    }
