"""What a pool's pod has in place of an artifact: its table, and the sidecar that fetches."""

from npuserve.api.base import Json
from npuserve.api.pool import PoolSpec, pool_named
from npuserve.render import names
from npuserve.render.pods.artifact import ArtifactParts, member_fetcher_parts
from npuserve.render.variants import Variant
from npuserve.settings import Settings
from npuserve_runtime.contract import layout
from npuserve_runtime.contract import pool as contract
from npuserve_runtime.contract.failure import Failure, Reason
from npuserve_runtime.contract.sizes import parse_size

_TABLE = "npuserve-table"
_TABLE_MOUNT = {"name": _TABLE, "mountPath": contract.TABLE_DIR, "readOnly": True}
REVISION_ENV = {
    "name": contract.REVISION_VARIABLE,
    "valueFrom": {"fieldRef": {"fieldPath": f"metadata.labels['{names.REVISION}']"}},
}


def check_pool(variant: Variant) -> None:
    """Refuses a pool where its members could not share a card."""
    hardware, kind = variant.accelerator_class, variant.accelerator.type
    if hardware.sharing == "OneModel":
        raise Failure(
            Reason.CARD_NOT_SHAREABLE,
            f"spec.accelerator.type cannot have a pool: a card of {kind} holds only one model.",
        )
    if hardware.pool and hardware.sharing is None:
        raise Failure(
            Reason.CARD_NOT_SHAREABLE,
            f"spec.accelerator.type cannot have a pool: no class says whether a card of {kind} can"
            " hold several models. If it can, set sharing in an AcceleratorClass.",
        )
    if variant.runtime.python and not hardware.allows_workers:
        raise Failure(
            Reason.CARD_NOT_SHAREABLE,
            f"spec.runtime.python would give each member a process, and a card of {kind} belongs to"
            " one. Use an image whose server can import the SDK.",
        )


def pool_settings(variant: Variant, pool: PoolSpec) -> Json:
    """What `npuserve_runtime.contract.config.PoolSettings` reads."""
    return {
        "name": pool_named(variant.model.metadata.name),
        "models": pool.capacity.models,
        "memory": parse_size(pool.capacity.memory) if pool.capacity.memory else None,
        "allowsWorkers": variant.accelerator_class.allows_workers,
    }


def pool_parts(pool: PoolSpec, settings: Settings) -> tuple[ArtifactParts, list[Json]]:
    """And what else the server mounts."""
    parts = member_fetcher_parts(pool, settings)
    work = {"name": "npuserve-work", "mountPath": layout.WORK_DIR, "readOnly": True}
    parts.container["volumeMounts"] += [_TABLE_MOUNT, work]
    parts.volumes.append({"name": _TABLE, "configMap": {"name": names.POOL_TABLE}})
    mounts = [_TABLE_MOUNT]
    secrets = dict.fromkeys(each.name for each in pool.credentials.api_key_secret_refs)
    for index, secret in enumerate(secrets):
        name = f"npuserve-keys-{index}"
        # Without it, only the members that need it fail.
        parts.volumes.append({"name": name, "secret": {"secretName": secret, "optional": True}})
        mounts.append(
            {"name": name, "mountPath": f"{contract.KEYS_DIR}/{secret}", "readOnly": True}
        )
    return parts, mounts
