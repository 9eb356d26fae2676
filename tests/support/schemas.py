"""Reads the CRDs' OpenAPI schemas."""


def walk(path, node):
    """Each field at or below this one, with its path."""
    yield path, node
    for name, field in node.get("properties", {}).items():
        yield from walk(f"{path}.{name}", field)
    for keyword in node.keys() & {"items", "additionalProperties"}:
        yield from walk(f"{path}[]", node[keyword])
