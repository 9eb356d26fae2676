"""Rewrites what the protocol cannot carry, or the image cannot run, in a copy of an ONNX file.

scikit-learn's exporter writes all of it by default: maps, sequences and a locale. Such a file
also lists the texts and categories that the model knows, from which synthetic inputs are made.
"""

import json
import locale
import mmap
import tempfile
from collections import defaultdict
from collections.abc import Iterable
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import onnx
from onnx import TensorProto, helper, numpy_helper

from npuserve_runtime.backends.base import Description, ModelTensor
from npuserve_runtime.models.onnx.graph import all_nodes, read_model, text_attribute

# By operator, part of the name of the attribute that lists the texts which it knows.
_VOCABULARIES = {"TfIdfVectorizer": "pool_", "OneHotEncoder": "cats_", "LabelEncoder": "keys_"}
_OPERATORS = ("ZipMap", "SequenceConstruct", "DictVectorizer", "StringNormalizer", *_VOCABULARIES)
_DEFAULT_LOCALE = "en_US.UTF-8"
# Debian, Ubuntu, Red Hat and Alpine have this one with no package of locales.
_PORTABLE_LOCALE = "C.UTF-8"
# Only these languages change case in a way of their own: their capital I has a dotless partner.
_OWN_CASE_RULES = ("tr_", "az_", "crh_", "ku_", "tt_")
_KEEPS_COLUMNS = ("Identity", "Cast", "Normalizer", "Softmax")
_VALUES_KEPT = 16
_KEEP_VALUES = ("Identity", "Cast", "Imputer", "Reshape", "Flatten")
_PICK_COLUMNS = ("ArrayFeatureExtractor", "Gather")

Columns = list[int] | list[str]
# As in `ModelTensor.categories`.
Categories = tuple[tuple[int, tuple[int | bytes, ...]], ...]
# An input's name, and an index on its last axis.
_Column = tuple[str, int]


@dataclass
class Rewrite:
    path: Path
    changes: list[str] = field(default_factory=list)
    # By tensor, the class or the key that each column stands for.
    columns: dict[str, Columns] = field(default_factory=dict)
    # By input of text, words or categories that the model knows.
    known_texts: dict[str, tuple[str, ...]] = field(default_factory=dict)
    categories: dict[str, Categories] = field(default_factory=dict)

    def explain(self, description: Description) -> Description:
        """Adds the labels, and notes on what was changed."""

        def labelled(tensor: ModelTensor) -> ModelTensor:
            return replace(tensor, labels=tuple(map(str, self.columns.get(tensor.name, ()))))

        notes = {"rewritten": "; ".join(self.changes)} if self.changes else {}
        if self.columns:
            notes["columns"] = json.dumps(self.columns, ensure_ascii=False)
        outputs = tuple(map(labelled, description.outputs))
        inputs = tuple(
            replace(
                each,
                labels=self.known_texts.get(each.name, ()),
                categories=self.categories.get(each.name, ()),
            )
            for each in description.inputs
        )
        notes = {**description.notes, **notes}
        return replace(description, inputs=inputs, outputs=outputs, notes=notes)


def rewrite(path: Path, parsed: onnx.ModelProto | None, cleanup: ExitStack) -> Rewrite | None:
    """None for a file that has none of these operators. `cleanup` removes the copy.

    `parsed` is the file's model if that has been read already, and is changed in place.
    """
    model = parsed or (read_model(path) if _mentions_operators(path) else None)
    if model is None or not any(node.op_type in _OPERATORS for node in all_nodes(model)):
        return None
    # A compiled file finds its binaries beside itself.
    if any(node.op_type == "EPContext" for node in model.graph.node):
        return None
    result = Rewrite(
        path, known_texts=_known_texts(model.graph), categories=_known_categories(model.graph)
    )
    _replace_map_inputs(model.graph, result)
    _replace_container_outputs(model, result)
    _replace_missing_locales(model, result)
    if not result.changes:
        return result
    result.path = Path(cleanup.enter_context(tempfile.TemporaryDirectory()), path.name)
    external = any(t.data_location == TensorProto.EXTERNAL for t in model.graph.initializer)
    onnx.load_external_data_for_model(model, str(path.parent))
    onnx.save(model, result.path, "protobuf", save_as_external_data=external)
    return result


def _mentions_operators(path: Path) -> bool:
    """Spares most models from being parsed, which takes as much memory as their weights."""
    if path.suffix != ".onnx" or not path.is_file() or not path.stat().st_size:
        return False
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        return any(content.find(name.encode()) >= 0 for name in _OPERATORS)


def _replace_map_inputs(graph: onnx.GraphProto, result: Rewrite) -> None:
    for value in graph.input:
        readers = [node for node in graph.node if value.name in node.input]
        if [node.op_type for node in readers] != ["DictVectorizer"]:
            continue
        (node,) = readers
        keys = _names_in(node, "_vocabulary")
        element = value.type.map_type.value_type.tensor_type.elem_type
        value.type.CopyFrom(helper.make_tensor_type_proto(element, [None, len(keys)]))
        node.CopyFrom(helper.make_node("Identity", node.input, node.output))
        result.columns[value.name] = keys
        result.changes.append(f"the map {value.name} is taken as a tensor with a column per key")


def _replace_container_outputs(model: onnx.ModelProto, result: Rewrite) -> None:
    graph = model.graph
    producers = {name: node for node in graph.node for name in node.output}
    # By new output: the tensor behind it, and its classes.
    tensors: dict[str, tuple[str, Columns]] = {}
    outputs: list[str] = []
    for value in graph.output:
        node = producers.get(value.name)
        while node and node.op_type == "Identity":
            node = producers.get(node.input[0])
        if node and node.op_type == "ZipMap":
            parts = {value.name: (node.input[0], _names_in(node, "classlabels_"))}
            change = "is served as a tensor with a column per class, not as maps"
        elif node and node.op_type == "SequenceConstruct":
            parts = {
                f"{value.name}.{index}": (source, _classes_behind(source, producers))
                for index, source in enumerate(node.input)
            }
            change = f"is a sequence, served as {', '.join(parts)}"
        else:
            outputs.append(value.name)
            continue
        result.changes.append(f"{value.name} {change}")
        tensors |= parts
        outputs += parts
    if not tensors:
        return

    kept = {value.name: value for value in graph.output if value.name in outputs}
    _set(graph.output, [value for name, value in kept.items() if name not in tensors])
    _drop_unread_containers(graph)
    inferred = onnx.shape_inference.infer_shapes(model).graph
    types = {v.name: v.type for v in (*inferred.input, *inferred.value_info, *inferred.output)}
    for name, (source, classes) in tensors.items():
        graph.node.append(helper.make_node("Identity", [source], [name]))
        kept[name] = _output(name, types.get(source, onnx.TypeProto()), classes)
        shape = kept[name].type.tensor_type.shape.dim
        # A model with several targets may list classes that are not those of the columns.
        if classes and len(shape) <= 2 and shape[-1].dim_value == len(classes):
            result.columns[name] = classes
    _set(graph.output, [kept[name] for name in outputs])


def _output(name: str, inferred: onnx.TypeProto, classes: Columns) -> onnx.ValueInfoProto:
    value = helper.make_value_info(name, inferred)
    if not classes:
        return value if inferred.WhichOneof("value") else onnx.ValueInfoProto(name=name)
    tensor = value.type.tensor_type
    tensor.elem_type = tensor.elem_type or TensorProto.FLOAT
    if not tensor.shape.dim:
        tensor.shape.dim.extend([onnx.TensorShapeProto.Dimension()] * 2)
    for size in tensor.shape.dim:
        if size.dim_param.startswith("unk__"):
            size.Clear()  # Shape inference generates these names.
    if len(tensor.shape.dim) == 2 and not tensor.shape.dim[1].dim_value:
        tensor.shape.dim[1].dim_value = len(classes)
    return value


def _drop_unread_containers(graph: onnx.GraphProto) -> None:
    """ONNX Runtime refuses some of the ZipMap nodes that exporters write, even unread."""
    containers: set[str] = set()
    for node in graph.node:
        passes_one_on = node.op_type == "Identity" and node.input[0] in containers
        if passes_one_on or node.op_type in ("ZipMap", "SequenceConstruct"):
            containers.update(node.output)
    read = {value.name for value in graph.output}
    for index, node in reversed(list(enumerate(graph.node))):
        if containers.intersection(node.output) - read:
            del graph.node[index]
        else:
            read.update(node.input)
    _set(graph.value_info, [value for value in graph.value_info if value.name not in containers])


def _classes_behind(name: str, producers: dict[str, onnx.NodeProto]) -> Columns:
    node = producers.get(name)
    while node and node.op_type in _KEEPS_COLUMNS:
        name = node.input[0]
        node = producers.get(name)
    is_scores = node and node.op_type.endswith("Classifier") and name in node.output[1:]
    return _names_in(node, "classlabels_") if node and is_scores else []


def _replace_missing_locales(model: onnx.ModelProto, result: Rewrite) -> None:
    for node in all_nodes(model):
        if node.op_type != "StringNormalizer":
            continue
        requested = text_attribute(node, "locale", _DEFAULT_LOCALE)
        if requested.startswith(_OWN_CASE_RULES) or _is_installed(requested):
            continue
        others = [each for each in node.attribute if each.name != "locale"]
        _set(node.attribute, [*others, helper.make_attribute("locale", _PORTABLE_LOCALE)])
        change = (
            f"text changes case by the locale {_PORTABLE_LOCALE}, as {requested} is not installed"
        )
        if change not in result.changes:
            result.changes.append(change)


def _is_installed(name: str) -> bool:
    # Python can ask only by switching, so it switches a category that the server does not use.
    before = locale.setlocale(locale.LC_MONETARY)
    try:
        locale.setlocale(locale.LC_MONETARY, name)
    except (locale.Error, ValueError):
        return False
    locale.setlocale(locale.LC_MONETARY, before)
    return True


def _names_in(node: onnx.NodeProto, attribute_part: str) -> Columns:
    for attribute in node.attribute:
        if attribute_part in attribute.name and (attribute.ints or attribute.strings):
            texts = [each.decode(errors="replace") for each in attribute.strings]
            return texts or list(attribute.ints)
    return []


def _set(repeated: Any, items: Iterable[Any]) -> None:
    items = list(items)
    del repeated[:]
    repeated.extend(items)


def _known_texts(graph: onnx.GraphProto) -> dict[str, tuple[str, ...]]:
    """Synthetic texts would all get one answer or an error, and so verify nothing about rows."""
    known = {}
    for value in graph.input:
        reached = {value.name} if value.type.tensor_type.elem_type == TensorProto.STRING else set()
        for node in (node for node in graph.node if not reached.isdisjoint(node.input)):
            if node.op_type in _VOCABULARIES:
                texts = _names_in(node, _VOCABULARIES[node.op_type])[:_VALUES_KEPT]
                known[value.name] = tuple(map(str, texts))
                break
            reached.update(node.output)
    return known


def _known_categories(graph: onnx.GraphProto) -> dict[str, Categories]:
    """By input, the columns that the graph's encoders read, and the values that they know.

    A OneHotEncoder refuses any other value, so a model cannot be tried with synthetic ones.
    """
    constants = {tensor.name: tensor for tensor in graph.initializer}
    origins = {value.name: _columns_of(value) for value in graph.input}
    found: dict[str, dict[int, tuple[int | bytes, ...]]] = defaultdict(dict)
    for node in graph.node:
        if not (node.input and (columns := origins.get(node.input[0]))):
            continue
        if node.op_type in _KEEP_VALUES:
            origins[node.output[0]] = columns
        elif node.op_type == "Concat" and all(map(origins.get, node.input)):
            origins[node.output[0]] = [each for name in node.input for each in origins[name]]
        elif node.op_type in _PICK_COLUMNS and node.input[1] in constants:
            origins[node.output[0]] = _picked(columns, constants[node.input[1]])
        elif node.op_type == "OneHotEncoder":
            values: list[int | bytes] = []
            for each in node.attribute:
                if each.name.startswith("cats_"):
                    values += [*each.ints, *each.strings]
            if values:
                for name, index in columns:
                    found[name][index] = tuple(values[:_VALUES_KEPT])
    return {name: tuple(by_column.items()) for name, by_column in found.items()}


def _columns_of(value: onnx.ValueInfoProto) -> list[_Column]:
    dims = value.type.tensor_type.shape.dim
    count = {1: 1, 2: dims[-1].dim_value if dims else 0}.get(len(dims), 0)
    return [(value.name, index) for index in range(count)]


def _picked(columns: list[_Column], indices: onnx.TensorProto) -> list[_Column]:
    if indices.data_location == onnx.TensorProto.EXTERNAL:
        return []
    positions = numpy_helper.to_array(indices).ravel().tolist()
    inside = all(isinstance(each, int) and 0 <= each < len(columns) for each in positions)
    return [columns[each] for each in positions] if inside else []
