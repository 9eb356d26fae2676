"""Finds the model's address, the API that it speaks, and how long its answer may take."""

import contextlib
from dataclasses import dataclass

from npuserve.cli import terminal
from npuserve.cli.commands.infer.client import Client, DisconnectedError, RefusedError
from npuserve.cli.commands.infer.openai import listed_models
from npuserve.cli.commands.infer.payload import Payload, is_tensors
from npuserve.cli.commands.infer.texts import Typed
from npuserve.cli.options import Cluster
from npuserve_runtime.contract import openai
from npuserve_runtime.contract.failure import CommandError, Reason

_TIMEOUT_SECONDS = 120
# A request is held while its model starts, which by default may take 22 minutes.
_OPENAI_TIMEOUT_SECONDS = 1800
# None for many inputs.
_Given = Payload | Typed | None


@dataclass(frozen=True)
class Target:
    url: str
    # In requests.
    name: str
    timeout: float
    speaks_openai: bool = False
    task: str | None = None


def at_url(url: str, name: str, given: _Given, path: str | None, timeout: float | None) -> Target:
    other = Target(url, name, _TIMEOUT_SECONDS if timeout is None else timeout)
    models = []
    if _suits_openai(given, path):
        try:
            models = listed_models(Client(url, name, None, other.timeout))
        except (RefusedError, DisconnectedError):
            # Any other request may still get through, or else meets the same error.
            if isinstance(given, Typed):
                raise
    if name in models:
        return Target(url, name, _OPENAI_TIMEOUT_SECONDS if timeout is None else timeout, True)
    if models and not path:
        terminal.show_notes([f"{url} lists no model {name}. It has {', '.join(models[:20])}."])
    if isinstance(given, Typed):
        raise CommandError(f"there is no such model at {url}") if models else given.error
    return other


def in_cluster(
    cleanup: contextlib.ExitStack,
    cluster: Cluster,
    name: str,
    given: _Given,
    path: str | None,
    timeout: float | None,
    port_forward: bool,
) -> Target:
    from npuserve.cli.cluster.endpoint import model_endpoint
    from npuserve.cli.cluster.models import get_model, language_fields, status_of

    connection = cluster.connect()
    body = get_model(connection, name)
    spec = language_fields(body)
    speaks_openai = spec.speaks_openai and _suits_openai(given, path)
    if isinstance(given, Typed) and not speaks_openai:
        raise given.error
    if spec.runtime.is_engine and not (speaks_openai or path):
        raise CommandError(f"{name} is a language model, which takes text or JSON, and no tensors")
    if timeout is None and spec.runtime.is_engine:
        timeout = max(_OPENAI_TIMEOUT_SECONDS, spec.wake_seconds + _TIMEOUT_SECONDS)
    timeout = _TIMEOUT_SECONDS if timeout is None else timeout
    ready = status_of(body).condition("Ready")
    if spec.runtime.is_engine and ready and ready.reason in (Reason.ASLEEP, Reason.WAKING):
        terminal.show_notes(
            [f"{name} has to start first, which may take up to {spec.startup_time}."]
        )
    url, served_name = cleanup.enter_context(
        model_endpoint(connection, name, always_forward=port_forward, wait=timeout)
    )
    return Target(url, served_name, timeout, speaks_openai, spec.runtime.task)


def _suits_openai(given: _Given, path: str | None) -> bool:
    if path and f"/{path.lstrip('/')}" not in openai.INFERENCE:
        return False
    return given is None or isinstance(given, Typed) or not is_tensors(given)
