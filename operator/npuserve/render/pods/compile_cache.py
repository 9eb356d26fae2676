"""What `runtime.compileCache` adds to a serving pod."""

from dataclasses import dataclass

from npuserve.api.base import Json
from npuserve.render import names
from npuserve.render.child import literal
from npuserve.render.variants import Variant
from npuserve_runtime.contract import compile_cache as contract
from npuserve_runtime.contract import layout

_FOLDER, _CLAIM, _HOST = "npuserve-compile", "npuserve-compiled", "npuserve-host"
FOLDER_MOUNT = {"name": _FOLDER, "mountPath": contract.FOLDER}
# For the containers that restore and keep an entry.
MOUNTS = [FOLDER_MOUNT, {"name": _CLAIM, "mountPath": contract.CLAIM_DIR}]
# The same bytes compile the same wherever they come from, and whoever may call them.
_IRRELEVANT_VARIABLES = ("NPUSERVE_ARTIFACT_URI", "NPUSERVE_API_KEY")


@dataclass(frozen=True)
class CompileCacheParts:
    # Does nothing. Its status tells which image the server's name stands for on this node.
    image_probe: Json
    restore: Json
    volumes: list[Json]


def compile_cache_parts(variant: Variant, server: Json, digest: str) -> CompileCacheParts:
    """`server` is the container."""
    assert variant.runtime.compile_cache
    env = [each for each in server["env"] if each["name"] not in _IRRELEVANT_VARIABLES]
    declared = [
        variant.model.metadata.namespace,
        digest,
        variant.accelerator.type,
        variant.cards,
        [server.get(name) for name in ("image", "command", "args")],
        env,
        [each.to_json() for each in (*variant.pod.volumes, *variant.pod.volume_mounts)],
    ]
    # A ConfigMap's value can change under a manifest that stays the same. Each goes by another
    # name here, so that it does not configure our own program.
    read = [each["valueFrom"] for each in env if "configMapKeyRef" in each.get("valueFrom", {})]
    variables = [{"name": f"SETTING_{n}", "valueFrom": source} for n, source in enumerate(read)]
    restore = {
        "command": [
            *("npuserve-runtime", "restore-compiled"),
            f"--declared={names.fingerprint(declared, 32)}",
            *(literal(f"--variable={each['name']}") for each in variables),
        ],
        "env": variables,
        "volumeMounts": [
            *MOUNTS,
            {"name": "npuserve-work", "mountPath": layout.WORK_DIR},
            {"name": _HOST, "mountPath": contract.HOST_DIR, "readOnly": True},
        ],
    }
    field = {"fieldPath": f"metadata.annotations['{names.COMPILES_FOR}']", "apiVersion": "v1"}
    volumes: list[Json] = [
        {"name": _FOLDER, "emptyDir": {}},
        {"name": _CLAIM, "persistentVolumeClaim": variant.runtime.compile_cache.to_json()},
        {
            "name": _HOST,
            "downwardAPI": {"items": [{"path": contract.HOST_FILE, "fieldRef": field}]},
        },
    ]
    probe = {name: server[name] for name in ("image", "securityContext")}
    return CompileCacheParts(
        probe | {"name": names.IMAGE_CONTAINER, "command": ["true"]}, restore, volumes
    )
