"""Security contexts. The defaults meet the `restricted` Pod Security level."""

from typing import TypeVar

from npuserve.api.base import Json
from npuserve.api.pod import Capabilities, SecurityContext
from npuserve.render.child import without_empty
from npuserve.render.variants import Variant
from npuserve_runtime.contract.layout import USER_ID

T = TypeVar("T")


def _declared(variant: Variant) -> SecurityContext:
    return variant.pod.security_context or SecurityContext()


def _given(value: T | None, default: T) -> T:
    return default if value is None else value


def pod_security(variant: Variant) -> Json:
    declared = _declared(variant)
    groups = {*variant.accelerator_class.supplemental_groups, *declared.supplemental_groups}
    return without_empty(
        {
            "seccompProfile": {"type": "RuntimeDefault"},
            "fsGroup": declared.fs_group,
            "supplementalGroups": sorted(groups),
        }
    )


def server_security(variant: Variant) -> Json:
    declared = _declared(variant)
    # runAsNonRoot: false with no user keeps whichever user the image names.
    default_id = None if declared.run_as_non_root is False else USER_ID
    capabilities = declared.capabilities or Capabilities()
    needs_escalation = bool(declared.privileged) or "SYS_ADMIN" in capabilities.add
    return without_empty(
        {
            "runAsUser": _given(declared.run_as_user, default_id),
            "runAsGroup": _given(declared.run_as_group, default_id),
            "runAsNonRoot": _given(declared.run_as_non_root, declared.run_as_user != 0),
            "privileged": declared.privileged,
            "allowPrivilegeEscalation": _given(
                declared.allow_privilege_escalation, needs_escalation
            ),
            "readOnlyRootFilesystem": _given(declared.read_only_root_filesystem, True),
            "capabilities": without_empty({"add": capabilities.add, "drop": capabilities.drop}),
        }
    )


def utility_security(variant: Variant) -> Json:
    """For our own containers, which need no privilege, whatever the server is given."""
    declared = _declared(variant)
    return {
        "runAsUser": declared.run_as_user or USER_ID,
        "runAsGroup": _given(declared.run_as_group, USER_ID),
        "runAsNonRoot": True,
        "allowPrivilegeEscalation": False,
        "readOnlyRootFilesystem": True,
        "capabilities": {"drop": ["ALL"]},
    }
