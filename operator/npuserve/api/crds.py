"""The CustomResourceDefinitions, with schemas made from the types."""

import yaml

from npuserve.api import GROUP, VERSION
from npuserve.api.accelerator_class import AcceleratorClass, AcceleratorClassSpec
from npuserve.api.base import ApiModel, Json
from npuserve.api.model import InferenceModel, ModelSpec
from npuserve.api.pool import ModelPool, PoolSpec
from npuserve.api.status import ModelStatus

# Keywords that the API server rejects, or that only add bulk.
_DROPPED = {"title", "$defs", "examples", "propertyNames"}


def structural_schema(model: type[ApiModel], *, with_defaults: bool = True) -> Json:
    schema = model.model_json_schema(by_alias=True)
    return _convert(schema, schema.get("$defs", {}), with_defaults)


def _convert(node: Json, definitions: Json, with_defaults: bool) -> Json:
    node = dict(node)
    if "anyOf" in node:
        (present,) = (branch for branch in node.pop("anyOf") if branch != {"type": "null"})
        node = present | node
    if "$ref" in node:
        node = definitions[node.pop("$ref").rpartition("/")[2]] | node
    if "const" in node:
        node["enum"] = [node.pop("const")]
    if "exclusiveMinimum" in node:
        node |= {"minimum": node["exclusiveMinimum"], "exclusiveMinimum": True}
    if "description" in node:
        node["description"] = " ".join(node["description"].split())

    for keyword in ("items", "additionalProperties"):
        if isinstance(node.get(keyword), dict):
            node[keyword] = _convert(node[keyword], definitions, with_defaults)
    if "properties" in node:
        node.pop("additionalProperties", None)
        node["properties"] = {
            name: _convert(field, definitions, with_defaults)
            for name, field in node["properties"].items()
        }

    default = node.pop("default", None)
    if with_defaults and isinstance(default, str | int | float):
        node["default"] = default
    elif default is not None and any("default" in f for f in node.get("properties", {}).values()):
        # Defaults inside an object only apply if the object is there.
        node["default"] = {}
    return {keyword: value for keyword, value in node.items() if keyword not in _DROPPED}


_READY = '.status.conditions[?(@.type=="Ready")]'


def _column(name: str, kind: str, path: str, *, wide: bool = False) -> Json:
    return {"name": name, "type": kind, "jsonPath": path} | ({"priority": 1} if wide else {})


_AGE = _column("Age", "date", ".metadata.creationTimestamp")


def _definition(names: Json, scope: str, about: str | None, fields: Json, version: Json) -> Json:
    envelope = {"apiVersion": "string", "kind": "string", "metadata": "object"}
    schema = {
        "description": about,
        "type": "object",
        "required": ["spec"],
        "properties": {name: {"type": kind} for name, kind in envelope.items()} | fields,
    }
    served = {"name": VERSION, "served": True, "storage": True}
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{names['plural']}.{GROUP}"},
        "spec": {
            "group": GROUP,
            "scope": scope,
            "names": names | {"singular": names["kind"].lower(), "categories": ["npuserve"]},
            "versions": [served | version | {"schema": {"openAPIV3Schema": schema}}],
        },
    }


def _served_crd(
    names: Json, resource: type[ApiModel], spec: type[ApiModel], columns: list[Json]
) -> Json:
    # kstatus takes a resource with no observedGeneration for a finished one.
    unobserved = {"default": {"observedGeneration": -1}}
    return _definition(
        names,
        "Namespaced",
        resource.__doc__,
        {
            "spec": structural_schema(spec),
            "status": structural_schema(ModelStatus, with_defaults=False) | unobserved,
        },
        {
            "subresources": {
                "status": {},
                "scale": {
                    "specReplicasPath": ".spec.replicas",
                    "statusReplicasPath": ".status.replicas",
                    "labelSelectorPath": ".status.selector",
                },
            },
            "additionalPrinterColumns": [
                _column("Ready", "string", f"{_READY}.status"),
                _column("Reason", "string", f"{_READY}.reason"),
                _column("Serving", "integer", ".status.readyReplicas"),
                # The first of the two that is set. A member's own type is only the default.
                _column("Accelerator", "string", ".spec['pool.name','accelerator.type']"),
                *columns,
                _AGE,
            ],
        },
    )


def inference_model_crd() -> Json:
    names = {"kind": "InferenceModel", "plural": "inferencemodels", "shortNames": ["im"]}
    columns = [
        _column("URL", "string", ".status.url"),
        _column("Revision", "string", ".status.revision", wide=True),
        _column("Digest", "string", ".status.artifactDigest", wide=True),
        _column("Message", "string", f"{_READY}.message", wide=True),
        # Late, so that scripts find the older columns where they were.
        _column("Phase", "string", ".status.phase", wide=True),
        _column("Pool", "string", ".spec.pool.name", wide=True),
    ]
    return _served_crd(names, InferenceModel, ModelSpec, columns)


def model_pool_crd() -> Json:
    columns = [
        _column("Members", "integer", ".status.members"),
        _column("Revision", "string", ".status.revision", wide=True),
        _column("Phase", "string", ".status.phase", wide=True),
        _column("Message", "string", f"{_READY}.message", wide=True),
    ]
    return _served_crd({"kind": "ModelPool", "plural": "modelpools"}, ModelPool, PoolSpec, columns)


def accelerator_class_crd() -> Json:
    return _definition(
        {"kind": "AcceleratorClass", "plural": "acceleratorclasses"},
        "Cluster",
        AcceleratorClass.__doc__,
        {"spec": structural_schema(AcceleratorClassSpec)},
        {
            "additionalPrinterColumns": [
                _column("Resource", "string", ".spec.resourceName"),
                _column("Device class", "string", ".spec.deviceClassName"),
                _column("Backend", "string", ".spec.backend"),
                _AGE,
            ]
        },
    )


def all_crds() -> list[Json]:
    return [inference_model_crd(), model_pool_crd(), accelerator_class_crd()]


class _DumperWithoutAnchors(yaml.SafeDumper):
    def ignore_aliases(self, data: object) -> bool:
        return True


def to_yaml(*documents: Json) -> str:
    return yaml.dump_all(documents, Dumper=_DumperWithoutAnchors, sort_keys=False, width=120)
