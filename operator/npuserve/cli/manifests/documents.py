"""Parses a file into documents that know the line of every field, so that a finding can name it."""

import base64
import codecs
import json
import re
from dataclasses import dataclass, field
from typing import Any, Literal

import yaml

from npuserve.cli.manifests.dialect import NOT_FINITE, plain_value

# The keys and list indexes that lead to a field.
FieldPath = tuple[str | int, ...]
Severity = Literal["error", "warning"]

_PLAIN = "!plain"
_MAX_DEPTH = 100
# A few aliases can unfold into more than memory holds. No object that etcd takes is this large.
_MAX_VALUES = 1_000_000
_TOO_DEEP = "this is nested too deeply, or its aliases repeat too much."
_TYPOGRAPHIC = "\u00a0\u200b\u2018\u2019\u201c\u201d"


@dataclass(frozen=True)
class ManifestFinding:
    """What is wrong with a manifest, and where. The fields are the keys of `validate -o json`."""

    file: str
    line: int
    field: str
    message: str
    severity: Severity = "error"
    # Any other is the reason with which the operator would stall a model that was applied.
    reason: str = "InvalidManifest"

    def __str__(self) -> str:
        """In the form that editors and CI systems turn into links."""
        parts = [f"{self.file}:{self.line}", self.severity, self.field, self.message]
        return ": ".join(filter(None, parts))


class ParseError(Exception):
    """A file's text is not a manifest."""

    def __init__(self, line: int, message: str, path: FieldPath = ()) -> None:
        super().__init__(message)
        self.line, self.message, self.path = line, message, path


def format_path(path: FieldPath) -> str:
    """Such as `spec.inputs[0].name`."""
    steps = (f"[{step}]" if isinstance(step, int) else f".{step}" for step in path)
    return "".join(steps).removeprefix(".")


class _Composer(getattr(yaml, "CBaseLoader", yaml.BaseLoader)):  # type: ignore[misc]
    """libyaml where PyYAML has it, since kubectl's parser is a port of that."""


_Composer.add_implicit_resolver(_PLAIN, re.compile(""), None)


@dataclass
class Document:
    file: str
    body: Any = None
    lines: dict[FieldPath, int] = field(default_factory=dict)
    # Unquoted scalars as they were typed.
    raw_scalars: dict[FieldPath, str] = field(default_factory=dict)

    def finding(
        self, path: FieldPath, message: str, severity: Severity = "error"
    ) -> ManifestFinding:
        """A field that is missing is reported on the line of its block."""
        known = next(path[:n] for n in range(len(path), -1, -1) if path[:n] in self.lines)
        return ManifestFinding(self.file, self.lines[known], format_path(path), message, severity)

    def item(self, index: int) -> "Document":
        """One entry of a `kind: List`."""
        prefix = ("items", index)
        return Document(
            self.file,
            self.body["items"][index],
            {path[2:]: line for path, line in self.lines.items() if path[:2] == prefix},
            {path[2:]: text for path, text in self.raw_scalars.items() if path[:2] == prefix},
        )


def decode(data: bytes) -> str:
    is_utf16 = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        text = data.decode("utf-16" if is_utf16 else "utf-8")
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise ParseError(line, "this is not UTF-8. Save the file as UTF-8.") from None
    # Files that were joined have a byte-order mark at the start of each.
    return re.sub("(?m)^\ufeff", "", re.sub("\r\n?", "\n", text))


def parse(file: str, text: str) -> list[Document]:
    """Empty documents are left out. Raises ParseError."""
    documents = []
    try:
        for node in yaml.compose_all(text, _Composer):
            document = Document(file, lines={(): node.start_mark.line + 1})
            document.body = _value(node, (), document)
            if document.body is not None:
                documents.append(document)
    except yaml.MarkedYAMLError as error:
        raise _syntax_error(error, text) from None
    except yaml.reader.ReaderError as error:
        character = chr(error.character)
        line = text.partition(character)[0].count("\n") + 1
        raise ParseError(line, f"YAML does not allow the character {character!r}.") from None
    return documents


def _syntax_error(error: yaml.MarkedYAMLError, text: str) -> ParseError:
    lines = text.split("\n")
    # An unclosed quote or a key with no colon is noticed later than where it is.
    is_noticed_late = (error.context or "").startswith("while scanning a ") and not (
        error.context or ""
    ).endswith("plain scalar")
    mark = error.context_mark if is_noticed_late else error.problem_mark
    index = min(mark.line if mark else 0, len(lines) - 1)
    advice = "Check the indentation and the quotes here and just above."
    if re.match(r" *\t", lines[index]):
        advice = "Indent with spaces, not tabs."
    elif lines[index].startswith("```"):
        advice = "Remove the Markdown fence around the manifest."
    elif odd := typographic_advice("".join(lines[max(0, index - 1) : index + 1])):
        advice = odd
    return ParseError(index + 1, f"this is not YAML: {error.problem}. {advice}")


def typographic_advice(text: str) -> str | None:
    """For text that came through a word processor or a web page."""
    if odd := next((each for each in text if each in _TYPOGRAPHIC), None):
        return f"There is a U+{ord(odd):04X}; type plain spaces and straight quotes."
    return None


def _value(node: yaml.Node, path: FieldPath, document: Document) -> Any:
    line = node.start_mark.line + 1
    if len(path) > _MAX_DEPTH or len(document.lines) > _MAX_VALUES:
        raise ParseError(line, _TOO_DEEP)
    if isinstance(node, yaml.SequenceNode):
        document.lines |= {(*path, i): n.start_mark.line + 1 for i, n in enumerate(node.value)}
        return [_value(item, (*path, index), document) for index, item in enumerate(node.value)]
    if isinstance(node, yaml.MappingNode):
        return _mapping(node, path, document)
    if node.tag.endswith(":binary"):
        try:
            data = base64.b64decode("".join(node.value.split()), validate=True)
            return data.decode(errors="replace")
        except ValueError:
            raise ParseError(line, "this is not base64.", path) from None
    if node.tag != _PLAIN and not node.tag.endswith((":int", ":float", ":bool", ":null")):
        return node.value
    if NOT_FINITE.fullmatch(node.value):
        raise ParseError(line, f"Kubernetes cannot store {node.value}.", path)
    document.raw_scalars[path] = node.value
    return plain_value(node.value)


def _mapping(node: yaml.MappingNode, path: FieldPath, document: Document) -> dict[str, Any]:
    fields: dict[str, Any] = {}
    own_lines: dict[str, int] = {}
    for key_node, value_node in node.value:
        line = key_node.start_mark.line + 1
        if not isinstance(key_node, yaml.ScalarNode):
            raise ParseError(line, "a key must be text. Is this an unfilled template?", path)
        key = plain_value(key_node.value) if key_node.tag == _PLAIN else key_node.value
        name = key if isinstance(key, str) else json.dumps(key)
        if name == "<<" and key_node.tag == _PLAIN:
            fields |= _merged(value_node, path, document)
            continue
        if name in own_lines:
            message = f"this is given twice, first on line {own_lines[name]}."
            hint = " Put --- between manifests." if name == "apiVersion" else ""
            raise ParseError(line, message + hint, (*path, name))
        own_lines[name] = document.lines[*path, name] = line
        fields[name] = _value(value_node, (*path, name), document)
    return fields


def _merged(node: yaml.Node, path: FieldPath, document: Document) -> dict[str, Any]:
    fields: dict[str, Any] = {}
    for source in reversed(node.value if isinstance(node, yaml.SequenceNode) else [node]):
        if not isinstance(source, yaml.MappingNode):
            raise ParseError(source.start_mark.line + 1, "<< takes a block of fields.", path)
        try:
            fields |= _mapping(source, path, document)
        except RecursionError:
            # A block that merges itself goes no deeper in the document.
            raise ParseError(source.start_mark.line + 1, _TOO_DEEP) from None
    return fields
