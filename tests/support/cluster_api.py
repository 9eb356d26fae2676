"""What every test does, over one connection: a kubectl for each poll or clean-up costs much CPU."""

import base64
import functools
import os
import ssl
import tempfile
from pathlib import Path

import urllib3
import yaml

_KINDS = {
    "DaemonSet": "apps/v1",
    "Deployment": "apps/v1",
    "EndpointSlice": "discovery.k8s.io/v1",
    "Event": "v1",
    "InferenceModel": "npuserve.io/v1alpha1",
    "Job": "batch/v1",
    "ModelPool": "npuserve.io/v1alpha1",
    "Namespace": "v1",
    "Node": "v1",
    "Pod": "v1",
    "Secret": "v1",
    "Service": "v1",
    "ServiceAccount": "v1",
}


def kind_named(name):
    """The kind for `pod` or `pods`, if it is one that `read` knows."""
    return next((kind for kind in _KINDS if kind.lower() == name.removesuffix("s")), None)


def read(kind, namespace=None, name=None, selector=""):
    """The object or None if it has a name, or else the list. They look as kubectl prints them."""
    fields = {"labelSelector": selector} if selector else None
    response = _request("GET", kind, namespace, name, fields=fields)
    if name and response.status == 404:
        return None
    assert response.status == 200, response.data
    body = response.json()
    for each in [body] if name else body["items"]:
        each.update(apiVersion=_KINDS[kind], kind=kind)
        each["metadata"].pop("managedFields", None)
    return body if name else body["items"]


def create(body, namespace=None):
    response = _request("POST", body["kind"], namespace, json=body)
    assert response.status == 201, response.data


def delete(kind, namespace=None, name=None, **options):
    """Without a name, all of that kind. It does not wait, and what is gone already is no error."""
    options["propagationPolicy"] = "Background"
    response = _request("DELETE", kind, namespace, name, json=options)
    # A namespace that is being deleted already gives a conflict.
    assert response.status in (200, 202, 404, 409), response.data


def _request(method, kind, namespace, name=None, **options):
    version = _KINDS[kind]
    parts = ["api" if version == "v1" else "apis", version]
    parts += ["namespaces", namespace] if namespace and kind not in ("Namespace", "Node") else []
    parts += [f"{kind.lower()}s", *([name] if name else [])]
    server, pool = _connect()
    return pool.request(method, "/".join([server, *parts]), **options)


@functools.cache
def _connect():
    config = yaml.safe_load(Path(os.environ["KUBECONFIG"]).read_text())
    cluster, user = config["clusters"][0]["cluster"], config["users"][0]["user"]
    authority = base64.b64decode(cluster["certificate-authority-data"]).decode()
    context = ssl.create_default_context(cadata=authority)
    if "client-key-data" in user:
        with tempfile.NamedTemporaryFile(buffering=0) as identity:
            for part in ("client-certificate-data", "client-key-data"):
                identity.write(base64.b64decode(user[part]))
            context.load_cert_chain(identity.name)
    headers = {"Authorization": f"Bearer {user['token']}"} if "token" in user else {}
    retries = urllib3.Retry(5, backoff_factor=0.5)
    pool = urllib3.PoolManager(headers=headers, ssl_context=context, retries=retries, timeout=60)
    return cluster["server"], pool
