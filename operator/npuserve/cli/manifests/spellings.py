"""The forms that values take, and guesses at what a wrong one meant."""

import re
from collections.abc import Iterator
from typing import Any

from pydantic import TypeAdapter

from npuserve.api import base
from npuserve.api.artifact import Artifact, Digest
from npuserve.api.base import Json
from npuserve.api.model import AcceleratorType, DriverVersion, ModelName
from npuserve.api.runtime import PythonObject
from npuserve.cli.manifests.findings import closest
from npuserve_runtime.contract.failure import Failure
from npuserve_runtime.contract.sizes import SIZE_PATTERN
from npuserve_runtime.contract.uri import parse_uri

_FORMS_BY_TYPE: list[tuple[Any, str]] = [
    (base.Duration, "a duration with its unit (us, ms, s, m or h)"),
    (base.Quantity, "a quantity such as 2, 500m or 4Gi"),
    (base.ObjectName, "a name of lower-case letters, digits, '-' and '.'"),
    (base.DnsLabel, "a name of lower-case letters, digits and '-'"),
    (base.LabelKey, "a label's key, as NAME or DOMAIN/NAME"),
    (base.LabelValue, "text of letters, digits, '-', '_' and '.'"),
    (base.AbsolutePath, "a path that starts with /"),
    (base.Image, "an image, with no spaces"),
    (Digest, "sha256: and 64 lower-case hexadecimal digits"),
    (AcceleratorType, "a class such as rbln-atom, or a resource such as vendor.com/npu"),
    (DriverVersion, 'a version such as "1.2.92"'),
    (ModelName, "a name of letters, digits, '-', '_' and '.'"),
    (PythonObject, "module:name, such as handler:Classifier"),
]
_FORMS = {TypeAdapter(kind).json_schema()["pattern"]: form for kind, form in _FORMS_BY_TYPE} | {
    SIZE_PATTERN: "a size such as 64Gi"
}
_UNITS = {
    "us": "\u00b5s|\u03bcs|usecs?|microseconds?",
    "ms": "msecs?|millis(econds?)?",
    "s": "secs?|seconds?",
    "m": "mins?|minutes?",
    "h": "hrs?|hours?",
}
# Triton's, NumPy's and ONNX's names for the protocol's datatypes.
_SYNONYMS = {
    "float": "FP32",
    "float32": "FP32",
    "float16": "FP16",
    "half": "FP16",
    "bfloat16": "BF16",
    "float64": "FP64",
    "double": "FP64",
    "string": "BYTES",
    "ray": "ray-serve",
    "tritonserver": "triton",
}


def form_of(schema: Json) -> str | None:
    pattern = schema.get("pattern")
    if pattern and pattern.startswith("^https?://"):
        return "a URL that starts with https:// or http://"
    return pattern and _FORMS.get(pattern, f"text that matches {pattern}")


def corrected(text: str, schema: Json, field: str = "") -> str | None:
    """A value close to `text` that the schema takes."""
    text = text.strip()
    if "enum" in schema:
        bare = text.lower().removeprefix("type_")
        synonym = _SYNONYMS.get(bare)
        return synonym if synonym in schema["enum"] else closest(bare, map(str, schema["enum"]))
    scalar = {"integer": "-?[0-9]+", "number": r"-?[0-9]+(\.[0-9]+)?", "boolean": "true|false"}
    pattern = scalar.get(schema.get("type", "")) or schema.get("pattern")
    if pattern is None:
        return None
    return next((guess for guess in _guesses(text, field) if re.fullmatch(pattern, guess)), None)


def _guesses(text: str, field: str) -> Iterator[str]:
    tight = text.replace(" ", "")
    yield from (text, text.lower(), text.rstrip("%"), text.lstrip("vV"))
    if re.fullmatch(r"[0-9.]+", text):
        # A time-out or a deadline of that many milliseconds would fail every request or update.
        yield f"{text}ms" if field == "maxDelay" else f"{text}s"
    if days := re.fullmatch("([0-9]{1,6})d(ays?)?", tight):
        yield f"{24 * int(days[1])}h"
    if number := re.fullmatch(r"([0-9.]+)([^0-9]+)", tight):
        amount, unit = number[1], number[2].lower()
        yield from (amount + short for short, long in _UNITS.items() if re.fullmatch(long, unit))
        yield from (tight, f"{amount}{unit[0].upper()}i" if unit.endswith("b") else tight.lower())
    if re.fullmatch("[0-9a-fA-F]{64}", text):
        yield f"sha256:{text.lower()}"
    yield from (f"/{text}", f"https://{text}", ":".join(text.rsplit(".", 1)))
    if re.fullmatch(r"[-\w. ]+", text, re.ASCII):
        yield re.sub(r"[^a-z0-9.]+", "-", text.lower()).strip("-.")


def uri_advice(uri: str) -> str | None:
    """The very URI that was meant, where that can be told."""
    scheme, _, rest = uri.strip().partition("://")
    guesses = [f"{scheme.lower()}://{rest}"]
    if scheme.lower() in ("s3a", "s3n", "minio"):
        guesses.append(f"s3://{rest}")
    if one_slash := re.fullmatch(r"(s3|pvc|hf|https):?/+([^/].*)", uri.strip(), re.IGNORECASE):
        guesses.append(f"{one_slash[1].lower()}://{one_slash[2]}")
    for guess in guesses:
        if _is_valid(guess):
            return f"{uri.partition('?')[0]} is not a valid URI. Did you mean {guess}?"
    try:
        parse_uri(uri)
    except Failure as failure:
        return failure.message
    return None


def _is_valid(uri: str) -> bool:
    try:
        Artifact.from_json({"uri": uri})
    except ValueError:
        return False
    return True
