"""Renders a model's objects with no cluster, using placeholders for what only a cluster knows."""

from dataclasses import replace
from datetime import UTC, datetime

from npuserve.accelerators import Classes, with_shipped
from npuserve.api.accelerator_class import AcceleratorClassSpec
from npuserve.api.artifact import ResolvedArtifact
from npuserve.api.base import Json
from npuserve.plan import plan
from npuserve.plan.observed import ControllerRevision, Deployment, Observed
from npuserve.plan.pools.member import MemberRequest
from npuserve.plan.revisions.desired import last_restart
from npuserve.plan.routing.router import ObservedRouter, plan_router
from npuserve.render.revision import render_revision
from npuserve.render.router import REQUEST_ANNOTATION, RouteRequest
from npuserve.render.variants import Variant, variants_of
from npuserve.render.workload import workload_objects
from npuserve.settings import RouterSettings, Settings
from npuserve_runtime.contract.contents import Contents
from npuserve_runtime.contract.uri import parse_uri

PLACEHOLDER = "PLACEHOLDER"
PLACEHOLDER_DIGEST = f"sha256:{PLACEHOLDER}"
# For an AcceleratorClass that we cannot see. It refuses nothing that the real one might allow.
PLACEHOLDER_CLASS = AcceleratorClassSpec(
    resource_name="unknown.example/npu",
    product_label="unknown.example/product",
    driver_version_labels=[f"unknown.example/driver-{place}" for place in range(4)],
    sharing="ManyProcesses",
    images={"custom": f"{PLACEHOLDER}/custom"},
)


def placeholder_settings(classes: Classes) -> Settings:
    """As if the chart named an image for every runtime, with every vendor's SDK."""
    runtimes = list(Settings().images)
    with_sdk = [name for name, spec in with_shipped(classes).items() if spec.sdk]
    return Settings(
        utility_image=f"{PLACEHOLDER}/operator",
        router=RouterSettings(image=f"{PLACEHOLDER}/router"),
        images={runtime: f"{PLACEHOLDER}/{runtime}" for runtime in runtimes},
        class_images={
            name: {runtime: f"{PLACEHOLDER}/{runtime}-{name}" for runtime in runtimes}
            for name in with_sdk
        },
    )


def assumed_artifact(variant: Variant) -> ResolvedArtifact:
    """What suits any runtime. A pool has none."""
    if variant.pool_spec:
        return ResolvedArtifact("")
    digest = variant.artifact.digest or PLACEHOLDER_DIGEST
    name = parse_uri(variant.artifact.uri).name
    gguf = name if name.lower().endswith(".gguf") else f"{PLACEHOLDER}.gguf"
    contents = Contents(hub_folder=".", gguf_models=(gguf,))
    return ResolvedArtifact(digest, contents=contents)


def render_model(new: Observed, settings: Settings) -> tuple[list[Json], MemberRequest]:
    """The Jobs that resolve it, then what serves it, and what it asks of its pool.

    Raises Failure for what would be refused.
    """
    model = new.model
    variants = variants_of(model, new.classes)
    digests = list(map(assumed_artifact, variants))
    revision = render_revision(variants, digests, last_restart(model), settings)

    # The operator's own plan, at three moments: at first, once resolved, and once started.
    now = datetime.now(UTC)
    jobs = [each for each in plan(new, settings, now).objects if each["kind"] == "Job"]
    resolved = replace(new, records=[ControllerRevision("", 1, revision.to_json())])
    deployments = [
        Deployment(each["metadata"]["name"], each["spec"]["replicas"], "", each["spec"]["template"])
        for each in plan(resolved, settings, now).objects
        if each["kind"] == "Deployment"
    ]
    serving = plan(replace(resolved, deployments=deployments), settings, now)
    # The operator makes these only when it needs them, but a policy check must see them too.
    fallbacks = [
        each for workload in revision.workloads[1:] for each in workload_objects(model, workload, 0)
    ]
    by_name = {
        (each["kind"], each["metadata"]["name"]): each
        for each in jobs + serving.objects + fallbacks
    }
    return [without_owner(each) for each in by_name.values()], serving.member


def router_objects(objects: list[Json], settings: Settings) -> list[Json]:
    """The router of each namespace in which one of these objects asks for it."""
    requests: dict[str, list[RouteRequest]] = {}
    for metadata in (each["metadata"] for each in objects):
        if text := metadata["annotations"].get(REQUEST_ANNOTATION):
            request = RouteRequest.model_validate_json(text)
            # Only a cluster gives a model its uid.
            request.route.uid = f"{PLACEHOLDER}-{request.route.name}"
            requests.setdefault(metadata["namespace"], []).append(request)
    # A fixed time, so that the same manifests give the same text.
    at = datetime.fromtimestamp(0, UTC)
    plans = (plan_router(ObservedRouter(*each), settings, at) for each in requests.items())
    return [without_owner(each) for router in plans for each in router.objects]


def without_owner(child: Json) -> Json:
    """An owner is named by its uid, which it has only in a cluster."""
    metadata = {key: value for key, value in child["metadata"].items() if key != "ownerReferences"}
    return child | {"metadata": metadata}
