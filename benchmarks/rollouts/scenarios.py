"""The scenarios for a model of two replicas on three cards. Each starts where the last ended."""

from dataclasses import dataclass

from tests.support.affine_models import upload_affine, wait_until_old_pods_are_gone
from tests.support.cluster import Namespace, condition
from tests.support.cluster_cards import CardPool
from tests.support.load import request_body
from tests.support.routed_models import LEAST_LOADED

CARDS = {"npu-1": 1, "npu-2": 2}
_REPLICAS = 2


@dataclass(frozen=True)
class DeployedModel:
    runtime: str
    namespace: Namespace
    pool: CardPool
    is_routed: bool = False

    @property
    def title(self) -> str:
        return f"`{self.runtime}`" + (" behind the router" if self.is_routed else "")

    def start(self) -> None:
        backend = {"backend": "simulated"} if self.runtime == "triton" else {}
        self.namespace.apply_model(
            "m",
            upload_affine(self.namespace, 2),
            replicas=_REPLICAS,
            accelerator={"type": self.pool.name},
            runtime={"name": self.runtime} | backend,
            rollout=_expecting(2),
            routing=LEAST_LOADED if self.is_routed else None,
        )
        self.namespace.wait_ready("m", timeout=600)
        self.settle()

    def settle(self) -> None:
        """Until two replicas are ready and no other is left."""

        def has_settled() -> bool:
            pods = self.namespace.list("pods", "npuserve.io/model=m,npuserve.io/role=server")
            states = [condition(pod, "Ready").get("status") for pod in pods]
            return states == ["True"] * _REPLICAS and len(self.namespace.pods("m")) == _REPLICAS

        self.namespace.wait_for("two ready replicas", has_settled, timeout=600)

    def update(self, scale: int) -> None:
        artifact = {"uri": upload_affine(self.namespace, scale)}
        self.namespace.patch_model("m", artifact=artifact, rollout=_expecting(scale))
        self.namespace.wait_for("the update to end", self._has_ended, timeout=600)
        self.namespace.wait_ready("m", timeout=1)

    def _has_ended(self) -> bool:
        return bool(condition(self.namespace.model("m"), "Reconciling").get("status") == "False")


def update_with_a_spare_card(model: DeployedModel) -> None:
    model.update(3)


def update_with_every_card_busy(model: DeployedModel) -> None:
    namespace = model.namespace
    namespace.apply_model(
        "other", upload_affine(namespace, 2), accelerator={"type": model.pool.name}
    )
    namespace.wait_ready("other")
    model.update(4)


def roll_back_load_failure(model: DeployedModel) -> None:
    namespace = model.namespace
    namespace.patch_model("m", artifact={"uri": namespace.upload({"model.onnx": b"junk"}, "junk")})
    namespace.wait_condition("m", "Stalled", saying="rolled back", timeout=600)


def roll_back_failed_checks(model: DeployedModel) -> None:
    model.namespace.patch_model("m", artifact={"uri": upload_affine(model.namespace, 9)})
    model.namespace.wait_condition("m", "Stalled", reason="ChecksFailed", timeout=600)


def fall_back_and_return(model: DeployedModel) -> None:
    namespace = model.namespace
    fallback = {"accelerator": {"type": "cpu"}}
    namespace.patch_model("m", artifact={"uri": upload_affine(namespace, 4)}, fallbacks=[fallback])
    namespace.wait_ready("m", timeout=600)
    pod = namespace.pods("m")[0]
    name, node = pod["metadata"]["name"], pod["spec"]["nodeName"]
    card = namespace.kubectl("exec", name, "-cserver", "--", "printenv", "SIMULATED_NPU_DEVICES")
    model.pool.set_health(node, card.strip(), healthy=False)
    namespace.kubectl("delete", "pod", name, "--wait=false")
    namespace.wait_condition("m", "Ready", reason="ServingOnFallback", timeout=600)
    model.pool.set_health(node, card.strip(), healthy=True)
    wait_until_old_pods_are_gone(namespace, _REPLICAS)


def _expecting(scale: int) -> dict[str, object]:
    answer = {"outputs": [{"data": [scale + 1] * 4}]}
    return {"checks": [{"request": request_body(), "expect": answer}]}
