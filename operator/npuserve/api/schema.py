"""Turns pydantic's JSON Schema into the structural subset that Kubernetes accepts."""

from npuserve.api.base import ApiModel, Json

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
