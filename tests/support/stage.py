"""A namespace on a real API server, and the operators that a test starts against it."""

import secrets

from tests.support.api_server import (
    DEPLOYMENTS,
    MODELS,
    SERVICES,
    SYSTEM,
    pinned_model,
    write_kubeconfig,
)
from tests.support.cluster import wait_for
from tests.support.operator_process import OperatorProcess

LEASE = f"/apis/coordination.k8s.io/v1/namespaces/{SYSTEM}/leases/npuserve"


class Stage:
    def __init__(self, api, proxy, folder, cleanup):
        self.api, self.proxy, self._folder, self._cleanup = api, proxy, folder, cleanup
        self.namespace = api.create_namespace(f"n-{secrets.token_hex(3)}")
        self.models = MODELS.format(self.namespace)
        self.operators = []
        self.log_in()

    def log_in(self):
        api, token = self.api, self.api.operator_token()
        write_kubeconfig(self._folder / "direct", api.url, token, api.authority)
        write_kubeconfig(self._folder / "proxied", self.proxy.url, token)

    def start(self, way="proxied", *arguments, **options):
        operator = OperatorProcess(self._folder / way, *arguments, **options)
        self._cleanup.enter_context(operator)
        self.operators.append(operator)
        self.wait_for("the operator to be ready", lambda: operator.get("/readyz"))
        return operator

    def wait_for(self, what, check):
        def logs():
            return "\n".join(operator.log.read_text()[-3000:] for operator in self.operators)

        return wait_for(what, check, timeout=120, explain=logs)

    def add_model(self, name="m", **spec):
        self.api.call("POST", self.models, pinned_model(name, **spec))
        self.wait_for("the model's children", lambda: self.replicas() and self.services())

    def scale(self, replicas):
        self.api.call("PATCH", f"{self.models}/m", {"spec": {"replicas": replicas}})

    def wait_for_replicas(self, count):
        self.wait_for(f"{count} replicas", lambda: self.replicas() == [count])

    def replicas(self):
        deployments = self.api.items(DEPLOYMENTS.format(self.namespace))
        return [each["spec"]["replicas"] for each in deployments]

    def lease_holder(self):
        return self.api.call("GET", LEASE)["spec"].get("holderIdentity")

    def services(self):
        return self.api.items(SERVICES.format(self.namespace))
