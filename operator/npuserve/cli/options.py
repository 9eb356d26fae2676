"""The flags that several commands share, spelled as kubectl spells them."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import click

from npuserve.cli import completion
from npuserve_runtime.contract.durations import parse_duration

if TYPE_CHECKING:
    from npuserve.kube_client.connection import Connection

Command = Callable[..., None]


@dataclass(frozen=True)
class Cluster:
    """Which cluster and namespace the flags ask for."""

    kubeconfig: str | None
    context: str | None
    namespace: str | None

    def connect(self) -> "Connection":
        from npuserve.kube_client.connection import Connection

        return Connection(self.kubeconfig, self.context, self.namespace)


def cluster_options(command: Command) -> Command:
    """Adds -n, --context and --kubeconfig, and passes them on as `cluster: Cluster`."""

    @click.option(
        "-n",
        "--namespace",
        metavar="NAMESPACE",
        shell_complete=completion.namespaces,
        help="Default: the context's.",
    )
    @click.option(
        "--context",
        metavar="CONTEXT",
        shell_complete=completion.contexts,
        help="The kubeconfig context to use.",
    )
    @click.option(
        "--kubeconfig",
        type=click.Path(exists=True, dir_okay=False),
        help="Default: KUBECONFIG, or ~/.kube/config.",
    )
    @functools.wraps(command)
    def with_cluster(
        kubeconfig: str | None, context: str | None, namespace: str | None, **others: Any
    ) -> None:
        # Click leaves the sign in the value of `-n=NAME`.
        namespace = namespace and namespace.removeprefix("=")
        command(cluster=Cluster(kubeconfig, context, namespace), **others)

    return with_cluster


def model_argument(*, required: bool = True) -> Callable[[Command], Command]:
    def without_kind(context: click.Context, _: click.Parameter, name: str | None) -> str | None:
        """Takes `im/NAME` too, as `kubectl get -o name` prints it."""
        kind, _slash, rest = (name or "").partition("/")
        is_kind = kind.partition(".")[0].lower() in ("im", "inferencemodel", "inferencemodels")
        return rest if rest and is_kind else name

    return click.argument(
        "name", required=required, callback=without_kind, shell_complete=completion.models
    )


def duration(text: str) -> float:
    """A flag's type, which `--help` calls by this function's name. Gives seconds."""
    try:
        return parse_duration(text)
    except ValueError:
        raise ValueError(f"write a number and a unit, such as 30s or 5m, not {text!r}") from None


output_option = click.option(
    "-o", "--output", type=click.Choice(["json", "yaml"]), help="Print data instead of a report."
)

filenames_option = click.option(
    "-f",
    "--filename",
    "filenames",
    multiple=True,
    required=True,
    type=click.Path(exists=True, allow_dash=True),
    help="A manifest, a folder of them, or - for standard input. May be repeated.",
)

# The exit code of a command that worked and has bad news, such as a model that is not ready.
BAD_NEWS = 3
