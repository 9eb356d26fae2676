"""What a careful user would write without the operator, with the same images and programs."""

import json
import os

from hack.cluster.layout import SIMULATED_NPU
from npuserve.api.base import Json
from npuserve_runtime.contract import layout
from npuserve_runtime.contract.artifact_request import MODEL_FOLDER, REQUEST_VARIABLE
from npuserve_runtime.contract.config import CONFIG_VARIABLE
from tests.support.cluster import SECRET, image

_RESTRICTED = {
    "runAsNonRoot": True,
    "allowPrivilegeEscalation": False,
    "capabilities": {"drop": ["ALL"]},
    "seccompProfile": {"type": "RuntimeDefault"},
}


def deployment_and_service(name: str, uri: str, digest: str) -> list[Json]:
    request = {
        "uri": uri,
        "digest": digest,
        "scratchDir": "/mnt/scratch",
        "s3": {"endpoint": os.environ["AWS_ENDPOINT_URL"]},
    }
    fetch = {
        "name": "fetch",
        "image": image("operator"),
        "command": ["npuserve-runtime", "fetch"],
        "env": [{"name": REQUEST_VARIABLE, "value": json.dumps(request)}],
        "envFrom": [{"secretRef": {"name": SECRET}}],
        "volumeMounts": [{"name": "model", "mountPath": "/mnt/scratch"}],
        "resources": {"requests": {"cpu": "50m"}},
        "securityContext": _RESTRICTED,
    }
    config = {"modelName": name, "backend": "simulated"}
    server = {
        "name": "server",
        "image": image("builtin"),
        "command": ["npuserve-runtime", "serve"],
        "env": [{"name": CONFIG_VARIABLE, "value": json.dumps(config)}],
        "volumeMounts": [{"name": "model", "mountPath": layout.MODEL_DIR, "subPath": MODEL_FOLDER}],
        "resources": {"requests": {"cpu": "100m"}, "limits": {SIMULATED_NPU: 1}},
        "readinessProbe": {
            "httpGet": {"path": "/v2/health/ready", "port": layout.HTTP_PORT},
            "periodSeconds": 1,
        },
        "securityContext": _RESTRICTED,
    }
    labels = {"app": name}
    pod = {
        "initContainers": [fetch],
        "containers": [server],
        "volumes": [{"name": "model", "emptyDir": {}}],
        "automountServiceAccountToken": False,
        "enableServiceLinks": False,
    }
    template = {"metadata": {"labels": labels}, "spec": pod}
    return [
        {
            "apiVersion": "apps/v1",
            "kind": "Deployment",
            "metadata": {"name": name},
            "spec": {"selector": {"matchLabels": labels}, "template": template},
        },
        {
            "apiVersion": "v1",
            "kind": "Service",
            "metadata": {"name": name},
            "spec": {"selector": labels, "ports": [{"port": layout.HTTP_PORT}]},
        },
    ]
