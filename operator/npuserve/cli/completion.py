"""What the shell offers for names that only a cluster knows."""

from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING

import click

if TYPE_CHECKING:
    from npuserve.kube_client.connection import Connection

Completer = Callable[[click.Context, click.Parameter, str], list[str]]


def _completer(find: Callable[[click.Context], Iterable[str]]) -> Completer:
    def complete(context: click.Context, parameter: click.Parameter, typed: str) -> list[str]:
        try:
            return [name for name in find(context) if name.startswith(typed)]
        except Exception:
            # Any message would land in the middle of the line that is being typed.
            return []

    return complete


def _connect(context: click.Context) -> "Connection":
    from npuserve.kube_client.connection import Connection

    return Connection(*map(context.params.get, ("kubeconfig", "context", "namespace")))


@_completer
def models(context: click.Context) -> list[str]:
    from npuserve.cli.cluster.models import list_models

    connection = _connect(context)
    return [model["metadata"]["name"] for model in list_models(connection, connection.namespace)]


@_completer
def namespaces(context: click.Context) -> list[str]:
    from npuserve.kube_objects.kinds import Kind

    found = _connect(context).items(Kind("Namespace", "v1", "namespaces", False), None)
    return [namespace["metadata"]["name"] for namespace in found]


@_completer
def contexts(context: click.Context) -> list[str]:
    from npuserve.kube_client.kubeconfig import context_names

    return context_names(context.params.get("kubeconfig"))
