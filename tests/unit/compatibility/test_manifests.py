"""What users keep in Git. `fields.json` is that release's CRDs, without prose and CEL rules."""

import json
import math

from npuserve.api.crds import all_crds
from tests.support.cli import npuserve
from tests.support.schemas import walk
from tests.unit.compatibility.frozen import frozen

UPPER_BOUNDS = ("maximum", "maxItems", "maxLength", "maxProperties")
LOWER_BOUNDS = ("minimum", "minItems", "minLength")
# A new default changes what a stored model means. A new pattern cannot be shown to be wider.
FIXED = (
    "default",
    "format",
    "pattern",
    "type",
    "x-kubernetes-int-or-string",
    "x-kubernetes-list-map-keys",
    "x-kubernetes-list-type",
    "x-kubernetes-preserve-unknown-fields",
)


def narrowings(old, new):
    yield from (key for key in FIXED if new.get(key) != old.get(key))
    yield from (key for key in UPPER_BOUNDS if new.get(key, math.inf) < old.get(key, math.inf))
    yield from (key for key in LOWER_BOUNDS if new.get(key, -math.inf) > old.get(key, -math.inf))
    if new.get("exclusiveMinimum") and not old.get("exclusiveMinimum"):
        yield "exclusiveMinimum"
    if "enum" in new and not ("enum" in old and set(old["enum"]) <= set(new["enum"])):
        yield "enum"
    if not set(new.get("required", [])) <= set(old.get("required", [])):
        yield "required"


@frozen("manifests.yaml")
def test_every_manifest_is_still_valid(path):
    npuserve("validate", "-f", path)


@frozen("classes.yaml")
def test_every_class_is_still_valid(path):
    npuserve("validate", "--strict", "-f", path)


@frozen("fields.json")
def test_no_field_is_gone_or_takes_less(path):
    present = {
        name: field
        for crd in all_crds()
        for version in crd["spec"]["versions"]
        for name, field in walk(
            f"{version['name']}/{crd['spec']['names']['kind']}",
            version["schema"]["openAPIV3Schema"],
        )
    }
    released = json.loads(path.read_text())
    assert released.keys() - present.keys() == set()
    narrowed = [
        (name, key) for name, old in released.items() for key in narrowings(old, present[name])
    ]
    assert narrowed == []
