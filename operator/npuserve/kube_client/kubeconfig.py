"""Finds the cluster, the credentials and the namespace as kubectl does.

The sync client's loaders serve the async client too, whose configuration has the same fields.
"""

import difflib
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import yaml
from kubernetes.client import Configuration
from kubernetes.config import ConfigException, load_incluster_config
from kubernetes.config.kube_config import KubeConfigLoader, KubeConfigMerger

from npuserve_runtime.contract.failure import Failure
from npuserve_runtime.contract.reasons import Reason

_POD_NAMESPACE = Path("/var/run/secrets/kubernetes.io/serviceaccount/namespace")


def load_kubeconfig(
    configuration: Configuration, kubeconfig: str | None, context: str | None
) -> str:
    """Fills in the configuration, and returns the context's namespace."""
    paths = _paths(kubeconfig)
    with _unusable_as_failure(paths):
        if namespace := _load_files(configuration, paths, context):
            return namespace
        if _is_in_pod() and not (kubeconfig or context):
            load_incluster_config(configuration)
            return _POD_NAMESPACE.read_text().strip()
    raise Failure(
        Reason.NO_CLUSTER, f"{paths} does not exist. Set KUBECONFIG, or give --kubeconfig."
    )


def load_operator_config(configuration: Configuration) -> None:
    """In a pod, the service account comes before ~/.kube/config."""
    paths = _paths(None)
    try:
        if _is_in_pod():
            load_incluster_config(configuration)
            return
        with _unusable_as_failure(paths):
            if _load_files(configuration, paths, None):
                return
        cause = f"{paths} does not exist"
    except (ConfigException, OSError, Failure) as error:
        cause = str(error)
    raise Failure(Reason.NO_CLUSTER, f"no cluster is configured; set KUBECONFIG ({cause})")


def context_names(kubeconfig: str | None) -> list[str]:
    files = KubeConfigMerger(_paths(kubeconfig))
    return _names(files) if files.config else []


def _paths(kubeconfig: str | None) -> str:
    return kubeconfig or os.environ.get("KUBECONFIG") or "~/.kube/config"


def _is_in_pod() -> bool:
    """And not pointed at another cluster."""
    return "KUBERNETES_SERVICE_HOST" in os.environ and not os.environ.get("KUBECONFIG")


def _load_files(configuration: Configuration, paths: str, context: str | None) -> str | None:
    """Returns the context's namespace, or None if none of the files exists."""
    files = KubeConfigMerger(paths)
    if files.config is None:
        return None
    loader = KubeConfigLoader(files.config, _context_name(files, context), config_base_path=None)
    loader.load_and_set(configuration)
    return loader.current_context["context"].get("namespace") or "default"


@contextmanager
def _unusable_as_failure(paths: str) -> Iterator[None]:
    try:
        yield
    # The library checks little, so a file of the wrong shape fails in many ways.
    except (ConfigException, OSError, yaml.YAMLError, ValueError) as error:
        raise Failure(Reason.NO_CLUSTER, f"cannot use the kubeconfig {paths}: {error}") from error
    except (AttributeError, KeyError, RecursionError, TypeError) as error:
        raise Failure(Reason.NO_CLUSTER, f"{paths} is not a kubeconfig") from error


def _names(files: KubeConfigMerger) -> list[str]:
    return [each["name"] for each in files.config["contexts"].value]


def _context_name(files: KubeConfigMerger, asked: str | None) -> str:
    # Among several files kubectl takes the first one's, and the library the last one's.
    currents = (file.get("current-context") for file in files.config_files.values())
    name: str = asked or next(filter(None, currents), "")
    known = _names(files)
    if name in known:
        return name
    close = difflib.get_close_matches(name, known, n=1)
    hint = f"Did you mean {close[0]}?" if close else f"It has: {', '.join(known) or 'none'}."
    missing = f"no context {name!r}" if name else "no current context; give --context"
    raise Failure(Reason.NO_CLUSTER, f"the kubeconfig has {missing}. {hint}")
