"""What people do to a release. Each function ends with a spec that asks for what serves."""

from tests.support.affine_models import wait_until_old_pods_are_gone
from tests.support.cli import npuserve


def canary_aborted_and_promoted(scene):
    namespace = scene.namespace
    canary = {"duration": "5s", "promotion": "Manual"}
    canary |= {"trafficPercent": 20} if scene.is_routed else {}
    namespace.patch_model("m", rollout={"canary": canary})
    for command, condition, reason in (
        ("abort", "Stalled", "Aborted"),
        ("promote", "Ready", "Serving"),
    ):
        scene.update()
        namespace.wait_condition("m", "Reconciling", reason="AwaitingPromotion")
        npuserve(command, "m", f"--namespace={namespace.name}")
        namespace.wait_condition("m", condition, reason=reason)
    namespace.patch_model("m", rollout=None)


def rolled_back_by_hand(scene):
    namespace = scene.namespace
    scene.update()
    scene.wait_until_declared()
    npuserve("rollback", "m", f"--namespace={namespace.name}")
    namespace.wait_condition("m", "Ready", reason="RolledBackByHand")
    namespace.wait_for("the earlier answers", lambda: scene.serves(scene.scales[-2]))
    scene.update()


def suspended(scene):
    scene.namespace.patch_model("m", suspend=True)
    scene.namespace.wait_condition("m", "Ready", reason="Suspended")
    wait_until_old_pods_are_gone(scene.namespace, 0)
    scene.namespace.patch_model("m", suspend=None)


HARMLESS = [canary_aborted_and_promoted, rolled_back_by_hand]
DEADLY = [suspended]
