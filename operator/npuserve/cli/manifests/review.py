"""What the operator would say to models that the API server takes."""

import re
from collections.abc import Iterator
from dataclasses import replace

from npuserve.accelerators import Classes, find_class
from npuserve.api.model import InferenceModel
from npuserve.cli.manifests.documents import Document
from npuserve.cli.manifests.findings import FieldPath, Finding, Severity
from npuserve.cli.manifests.loading import Manifests
from npuserve.cli.manifests.placeholders import ANY_CLASS, placeholder_settings
from npuserve.render.revision import check_variant
from npuserve.render.variants import variants_of
from npuserve_runtime.contract.failure import Failure
from npuserve_runtime.contract.reasons import Reason

# A cluster's own AcceleratorClasses and chart values may cure these.
_DEPENDS_ON_THE_CLUSTER = {
    Reason.UNKNOWN_ACCELERATOR_CLASS,
    Reason.INVALID_ACCELERATOR,
    Reason.NO_IMAGE,
}


def review(manifests: Manifests) -> list[Finding]:
    """All findings, in the order of the files."""
    findings = list(manifests.findings)
    first_lines: dict[tuple[str, str, str], int] = {}
    for document, model in manifests.models:
        findings += _refusals(document, model, manifests.classes)
        # Overlays in other files may well repeat a name.
        key = (document.file, model.metadata.namespace, model.metadata.name)
        if first_lines.setdefault(key, document.lines[()]) != document.lines[()]:
            message = f"the model on line {first_lines[key]} has this name, and would be replaced."
            findings.append(document.finding(("metadata", "name"), message, "warning"))
    return sorted(findings, key=lambda finding: (finding.file, finding.line))


def _refusals(document: Document, model: InferenceModel, classes: Classes) -> Iterator[Finding]:
    blocks: dict[FieldPath, str] = {("spec",): model.spec.accelerator.type}
    for index, fallback in enumerate(model.spec.fallbacks):
        blocks["spec", "fallbacks", index] = fallback.accelerator.type
    known = dict(classes)
    for path, accelerator_type in blocks.items():
        try:
            find_class(accelerator_type, classes)
        except Failure as failure:
            yield _finding(document, (*path, "accelerator", "type"), failure)
            known[accelerator_type] = ANY_CLASS

    for path, variant in zip(blocks, variants_of(model, known), strict=True):
        try:
            check_variant(variant, placeholder_settings(known))
        except Failure as failure:
            yield _finding(document, _field_named_in(failure.message) or path, failure)


def _finding(document: Document, path: FieldPath, failure: Failure) -> Finding:
    severity: Severity = "warning" if failure.reason in _DEPENDS_ON_THE_CLUSTER else "error"
    return replace(document.finding(path, failure.message, severity), reason=failure.reason)


def _field_named_in(message: str) -> FieldPath:
    named = re.search(r"\bspec(\.\w+|\[[0-9]+\])+", message)
    steps = re.findall(r"\w+", named[0]) if named else []
    return tuple(int(step) if step.isdecimal() else step for step in steps)
