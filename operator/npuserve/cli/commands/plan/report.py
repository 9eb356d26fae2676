"""Reads what `npuserve plan` needs from the cluster, and prints the plan. `view` rights suffice."""

import contextlib
from collections.abc import Iterator

import yaml
from pydantic import ValidationError
from rich.text import Text

from npuserve.accelerators import Classes, with_shipped
from npuserve.api import RESTART_ANNOTATION
from npuserve.api.base import Json
from npuserve.api.model import InferenceModel
from npuserve.api.pool import PoolSpec, pool_named, pool_spec_of, read_resource
from npuserve.cli.cluster.changes import change_line
from npuserve.cli.cluster.inventory import NO_CLASSES, NO_NODES, read_classes, read_inventory
from npuserve.cli.cluster.models import find_resource, list_models, pods_of, read_history
from npuserve.cli.commands.plan.changes import spec_after_apply
from npuserve.cli.commands.plan.displacing import Neighbours, read_neighbours
from npuserve.cli.commands.plan.members import PoolSpecs
from npuserve.cli.commands.plan.preview import LiveModel, Preview, preview
from npuserve.cli.commands.plan.simulation import FAILING_VERDICTS, CapacityCheck
from npuserve.cli.manifests.documents import Document
from npuserve.cli.manifests.loading import Manifests
from npuserve.cli.manifests.rendering import PLACEHOLDER_CLASS, placeholder_settings
from npuserve.cli.output import OutputModel
from npuserve.cli.terminal import text
from npuserve.kube_client.connection import Connection
from npuserve.kube_client.protocol import ApiError
from npuserve.kube_objects import kinds
from npuserve.kube_objects.views import pod_view
from npuserve.render import names
from npuserve.render.member import check_fits_pool
from npuserve.settings import Settings
from npuserve_runtime.contract.failure import CommandError, Failure

_CONFIG_MAP = kinds.Kind("ConfigMap", "v1", "configmaps")
_CHART_SELECTOR = "app.kubernetes.io/name=npuserve"
_EVERY_NAMESPACE = "*"
_NO_SETTINGS = "the operator's settings cannot be read, so images are not checked."
_NO_POOLS = "you may not list ModelPools, so it is not checked that they take their members."
_ACTIONS = {"Create": "would be created", "Update": "would change", "None": "is unchanged"}


class PlanReport(OutputModel):
    models: list[Preview]
    notes: list[str]


def read_plan(connection: Connection, manifests: Manifests) -> PlanReport:
    own = read_classes(connection)
    classes = with_shipped({**(own or {}), **manifests.classes})
    inventory = read_inventory(connection, classes)
    notes = [NO_CLASSES] if own is None else []
    notes += inventory.notes if inventory else [NO_NODES]
    notes += [
        f"the AcceleratorClass {name} changes. Running pods take that up at `npuserve restart`."
        for name, spec in manifests.classes.items()
        if own is not None and own.get(name) != spec
    ]
    capacity = None
    if inventory:
        sees_all = inventory.sees_every_pod
        neighbours = read_neighbours(connection, inventory, notes) if sees_all else Neighbours()
        capacity = CapacityCheck(inventory, neighbours)
    settings = _read_settings(connection)

    applied = [_as_applied(connection, *each) for each in manifests.models]
    planned = [model for model, _ in applied]
    with_members = {each.metadata.namespace for each in planned if each.spec.pool}
    pools = {each: _pools_after(connection, each, planned) for each in with_members}
    notes += [_NO_POOLS] if None in pools.values() else []

    previews = []
    for model, live in applied:
        namespace = model.metadata.namespace
        here = settings.get(namespace) or settings.get(_EVERY_NAMESPACE)
        if here is None:
            unwatched = f"no operator watches the namespace {namespace}."
            notes.append(unwatched if settings else _NO_SETTINGS)
            here = placeholder_settings(classes)
        # The cluster may override a shipped class, so one is assumed only to count cards.
        trusted = classes if inventory else {"cpu": classes["cpu"], **manifests.classes}
        unknown = _unknown_classes(model, trusted) if own is None else {}
        room = None if unknown else capacity
        previews.append(
            preview(model, live, {**classes, **unknown}, here, room, pools.get(namespace))
        )
        if pool := pool_spec_of(model):
            notes += _stalled_members(connection, model, pool, planned)
    return PlanReport(models=previews, notes=list(dict.fromkeys(notes)))


def _readable(bodies: list[Json]) -> Iterator[InferenceModel]:
    for body in bodies:
        with contextlib.suppress(ValidationError):
            yield read_resource(body)


def _pools_after(
    connection: Connection, namespace: str, planned: list[InferenceModel]
) -> PoolSpecs | None:
    """None if the caller may not list them."""
    if (bodies := connection.items_if_allowed(kinds.POOL, namespace)) is None:
        return None
    return {
        name: spec
        for each in [*_readable(bodies), *planned]
        if each.metadata.namespace == namespace
        and (name := pool_named(each.metadata.name))
        and (spec := pool_spec_of(each))
    }


def _stalled_members(
    connection: Connection, pool: InferenceModel, spec: PoolSpec, planned: list[InferenceModel]
) -> Iterator[str]:
    """Those in the cluster that the pool would no longer take. The manifests' have a verdict."""
    namespace, name = pool.metadata.namespace, pool_named(pool.metadata.name)
    judged = {each.metadata.name for each in planned if each.metadata.namespace == namespace}
    for model in _readable(connection.items_if_allowed(kinds.MODEL, namespace) or []):
        if model.spec.pool and model.spec.pool.name == name and model.metadata.name not in judged:
            try:
                check_fits_pool(model.spec, spec)
            except Failure as failure:
                yield f"{namespace}/{model.metadata.name} would stall. {failure.message}"


def _unknown_classes(model: InferenceModel, classes: Classes) -> Classes:
    """A revision's name does not depend on its class, so a placeholder shows what restarts."""
    types = [model.spec.accelerator.type, *(f.accelerator.type for f in model.spec.fallbacks)]
    return {name: PLACEHOLDER_CLASS for name in types if name not in classes and "/" not in name}


def _read_settings(connection: Connection) -> dict[str, Settings]:
    """By the namespace that an operator watches."""
    found: dict[str, Settings] = {}
    for body in connection.items_if_allowed(_CONFIG_MAP, None, labelSelector=_CHART_SELECTOR) or []:
        with contextlib.suppress(KeyError, yaml.YAMLError, ValidationError):
            settings = Settings.from_json(yaml.safe_load(body["data"]["settings.yaml"]))
            found |= dict.fromkeys(settings.watch_namespaces or [_EVERY_NAMESPACE], settings)
    return found


def _as_applied(
    connection: Connection, document: Document, written: InferenceModel
) -> tuple[InferenceModel, LiveModel | None]:
    namespace, name = written.metadata.namespace, written.metadata.name
    live = find_resource(connection, namespace, name)
    if live is None:
        # Tells a model that is new from a cluster without npuserve.
        with contextlib.suppress(ApiError):
            list_models(connection, namespace)
        return written, None

    metadata = dict(live["metadata"])
    if restart := written.metadata.annotations.get(RESTART_ANNOTATION):
        metadata["annotations"] = {RESTART_ANNOTATION: restart}
    spec = spec_after_apply(live, document.body["spec"])
    before = _parse_model(
        live, f"{name} in the cluster has fields that this npuserve does not know"
    )
    after = _parse_model(
        live | {"metadata": metadata, "spec": spec},
        f"the manifest of {name} conflicts with fields that were set in the cluster",
    )
    history = read_history(connection, live)
    if history is None:
        raise CommandError(f"you may not list Deployments in {namespace}, which plan needs.")
    pod_revisions = [
        pod["metadata"]["labels"][names.REVISION]
        for pod in pods_of(connection, namespace, name)
        if names.REVISION in pod["metadata"]["labels"]
        and (view := pod_view(pod)).node
        and not (view.deletion_timestamp or view.has_ended)
    ]
    return after, LiveModel(before, history, pod_revisions)


def _parse_model(body: Json, error_prefix: str) -> InferenceModel:
    try:
        return read_resource(body)
    except ValidationError as error:
        first = error.errors()[0]
        field = ".".join(map(str, first["loc"]))
        raise CommandError(f"{error_prefix}: {field}: {first['msg']}") from error


def details(preview: Preview) -> list[Text]:
    name = text(f"{preview.namespace}/{preview.name}", "bold")
    lines = [Text.assemble(name, f" {_ACTIONS[preview.action]}")]
    if preview.action == "None":
        return lines
    lines += map(change_line, preview.changes)
    lines.append(text(f"  {preview.pods}"))
    if preview.explanation:
        style = "green" if preview.verdict in ("Fits", "Surge") else "yellow"
        style = "red" if preview.verdict in FAILING_VERDICTS else style
        verdict = text(f"{preview.verdict}: ", style)
        lines.append(Text.assemble("  ", verdict, text(preview.explanation)))
    if preview.gives_way:
        lines.append(text(f"  Gives way: {', '.join(preview.gives_way)}", "yellow"))
    if preview.evicts:
        lines.append(text(f"  Evicts: {', '.join(preview.evicts)}", "red"))
    return lines
