"""Finds the cluster, the credentials and the namespace as kubectl does."""

import difflib
import os
from pathlib import Path

import yaml
from kubernetes.client import Configuration
from kubernetes.config import ConfigException, load_incluster_config
from kubernetes.config.kube_config import KubeConfigLoader, KubeConfigMerger

from npuserve_runtime.contract.failure import Failure
from npuserve_runtime.contract.reasons import Reason

_POD_NAMESPACE = Path("/var/run/secrets/kubernetes.io/serviceaccount/namespace")


def load_kubeconfig(kubeconfig: str | None, context: str | None) -> tuple[Configuration, str]:
    """Returns the client's configuration, and the context's namespace."""
    named = kubeconfig or os.environ.get("KUBECONFIG")
    paths = named or "~/.kube/config"
    configuration = Configuration()
    try:
        files = KubeConfigMerger(paths)
        if files.config is not None:
            loader = KubeConfigLoader(
                files.config, _context_name(files, context), config_base_path=None
            )
            loader.load_and_set(configuration)
            namespace = loader.current_context["context"].get("namespace")
            return configuration, namespace or "default"
        if not (named or context) and "KUBERNETES_SERVICE_HOST" in os.environ:
            load_incluster_config(configuration)
            return configuration, _POD_NAMESPACE.read_text().strip()
    # The library checks little, so a file of the wrong shape fails in many ways.
    except (ConfigException, OSError, yaml.YAMLError, ValueError) as error:
        raise Failure(Reason.NO_CLUSTER, f"cannot use the kubeconfig {paths}: {error}") from error
    except (AttributeError, KeyError, RecursionError, TypeError) as error:
        raise Failure(Reason.NO_CLUSTER, f"{paths} is not a kubeconfig") from error
    raise Failure(
        Reason.NO_CLUSTER, f"{paths} does not exist. Set KUBECONFIG, or give --kubeconfig."
    )


def context_names(kubeconfig: str | None) -> list[str]:
    files = KubeConfigMerger(kubeconfig or os.environ.get("KUBECONFIG") or "~/.kube/config")
    return _names(files) if files.config else []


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
