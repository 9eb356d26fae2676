"""Finds the class that an accelerator type names."""

import difflib
from collections.abc import Mapping
from functools import cache
from importlib import resources

import yaml

from npuserve.api.accelerator_class import AcceleratorClassSpec
from npuserve_runtime.contract.failure import Failure, Reason

Classes = Mapping[str, AcceleratorClassSpec]


@cache
def shipped_classes() -> Classes:
    entries = yaml.safe_load(resources.files(__name__).joinpath("classes.yaml").read_bytes())
    return {name: AcceleratorClassSpec.from_json(spec) for name, spec in entries.items()}


def with_shipped(cluster_classes: Classes) -> Classes:
    """A cluster's class overrides the shipped one of its name."""
    return {**shipped_classes(), **cluster_classes}


def find_class(accelerator_type: str, cluster_classes: Classes) -> AcceleratorClassSpec:
    if "/" in accelerator_type:
        return AcceleratorClassSpec(resource_name=accelerator_type)
    known = with_shipped(cluster_classes)
    if accelerator_type in known:
        return known[accelerator_type]
    close = difflib.get_close_matches(accelerator_type, known, n=1)
    hint = f"Did you mean {close[0]}?" if close else f"The classes are {', '.join(sorted(known))}."
    raise Failure(
        Reason.UNKNOWN_ACCELERATOR_CLASS,
        f"There is no accelerator class {accelerator_type!r}. {hint} You can also create an"
        " AcceleratorClass of that name, or give a resource name such as vendor.com/npu.",
    )
