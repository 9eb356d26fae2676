"""The ConfigMap from which a namespace's pools learn their members."""

from collections.abc import Mapping

from npuserve.api import API_VERSION
from npuserve.api.base import Json
from npuserve.render import names
from npuserve.render.child import MANAGED_BY
from npuserve_runtime.contract.pool import TABLE_FILE, Table


def pool_table(namespace: str, table: Table, pool_uids: Mapping[str, str]) -> Json:
    # Kubernetes deletes it with the last of the pools, even with no operator.
    owners = [
        {"apiVersion": API_VERSION, "kind": "ModelPool", "name": name, "uid": uid}
        for name, uid in sorted(pool_uids.items())
    ]
    metadata = {
        "name": names.POOL_TABLE,
        "namespace": namespace,
        "labels": MANAGED_BY | names.POOL_TABLE_LABELS,
        "annotations": {},
        "ownerReferences": owners,
    }
    data = {TABLE_FILE: table.model_dump_json(exclude_defaults=True)}
    return {"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": data}
