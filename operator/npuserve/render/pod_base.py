"""What the serving pods and the Jobs' pods have in common."""

from collections.abc import Iterable

from npuserve.api.base import Json
from npuserve.render import names
from npuserve.render.child import child_labels, without_empty
from npuserve.render.containers import literal_env
from npuserve.render.security import pod_security, utility_security
from npuserve.render.variants import Variant
from npuserve.settings import Settings
from npuserve_runtime.contract import layout

_SCRATCH_FOLDERS = {"npuserve-home": layout.HOME_DIR, "npuserve-tmp": "/tmp"}


def last_by(key: str, entries: Iterable[Json]) -> list[Json]:
    """Server-side apply refuses a list that holds a key twice."""
    return list({entry[key]: entry for entry in entries}.values())


def finish_container(container: Json, settings: Settings) -> Json:
    """Adds a writable home and temporary folder, and the means to say why it stopped."""
    mounts = [{"name": name, "mountPath": path} for name, path in _SCRATCH_FOLDERS.items()]
    # Libraries look the user up by USER when the image has no entry for our id.
    env = literal_env({"HOME": layout.HOME_DIR, "USER": "npuserve"})
    return without_empty(
        container
        | {
            "imagePullPolicy": settings.image_pull_policy,
            "env": last_by("name", [*env, *container.get("env", [])]),
            "volumeMounts": last_by("mountPath", [*mounts, *container.get("volumeMounts", [])]),
            "terminationMessagePolicy": "FallbackToLogsOnError",
        }
    )


def utility_container(name: str, container: Json, variant: Variant, settings: Settings) -> Json:
    ours = {"name": name, "image": settings.utility_image}
    secured = container | ours | {"securityContext": utility_security(variant)}
    return finish_container(ours | secured, settings)


def pod_template(variant: Variant, settings: Settings, role: str, spec: Json) -> Json:
    model, pod = variant.model, variant.pod
    secrets = [*settings.image_pull_secrets, *(secret.name for secret in pod.image_pull_secrets)]
    scratch = [{"name": name, "emptyDir": {}} for name in _SCRATCH_FOLDERS]
    common = {
        "volumes": [*scratch, *spec.get("volumes", [])],
        "serviceAccountName": pod.service_account_name,
        "automountServiceAccountToken": None if pod.service_account_name else False,
        # Otherwise a Service named `ray` or `npuserve` sets variables that change the server.
        "enableServiceLinks": False,
        "imagePullSecrets": last_by("name", ({"name": name} for name in secrets)),
        "priorityClassName": pod.priority_class_name,
        "securityContext": pod_security(variant),
    }
    return {
        "metadata": {
            "labels": pod.labels | child_labels(model) | {names.ROLE: role},
            "annotations": pod.annotations | {names.MODEL: model.metadata.name},
        },
        "spec": without_empty(spec | common),
    }
