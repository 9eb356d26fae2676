"""Seeded ONNX graphs that treat the rows of x FP32 [rows, 4] in every way that exports do."""

import random
from dataclasses import dataclass

import numpy as np
from onnx import TensorProto, helper

from tests.support.tiny_models import save


class Graph:
    def __init__(self, seed=0):
        self.nodes, self.constants = [], {}
        self.values = np.random.default_rng(seed)

    def op(self, kind, *inputs, outputs=1, **attributes):
        names = [each if isinstance(each, str) else self._constant(each) for each in inputs]
        results = [f"t{len(self.nodes)}_{index}" for index in range(outputs)]
        self.nodes.append(helper.make_node(kind, names, results, **attributes))
        return results[0]

    def rows(self, x):
        return self.op("Cast", self.op("Gather", self.op("Shape", x), 0), to=TensorProto.FLOAT)

    def save(self, path, result, x_shape=("batch", 4), y_shape=("batch", 4)):
        nodes = [*self.nodes, helper.make_node("Identity", [result], ["y"])]
        inputs = [helper.make_tensor_value_info("x", TensorProto.FLOAT, x_shape)]
        outputs = [helper.make_tensor_value_info("y", TensorProto.FLOAT, y_shape)]
        return save(path, nodes, inputs, outputs, self.constants)

    def _constant(self, value):
        array = np.asarray(value)
        name = f"c{len(self.constants)}"
        self.constants[name] = array.astype(np.float32) if array.dtype.kind == "f" else array
        return name


def _where_above(g, x, threshold):
    peak = g.op("ReduceMax", x, axes=[1], keepdims=0)
    return g.op("Compress", x, g.op("Greater", peak, threshold), axis=0)


def _largest_first(g, x):
    count = g.op("Slice", g.op("Shape", x), [0], [1])
    return g.op("TopK", x, count, axis=0, outputs=2)


def _places(g, x):
    return g.op("Unsqueeze", g.op("Range", 0.0, g.rows(x), 1.0), [1])


ROW_BY_ROW = {
    "dense": lambda g, x: g.op("MatMul", x, g.values.normal(size=(4, 4))),
    "bias": lambda g, x: g.op("Add", x, g.values.normal(size=4)),
    "leaky": lambda g, x: g.op("LeakyRelu", x, alpha=0.3),
    "centre": lambda g, x: g.op("Sub", x, g.op("ReduceMean", x, axes=[1])),
    "soft": lambda g, x: g.op("Add", x, g.op("Softmax", x, axis=1)),
}
# As many rows come out as went in.
MIXING = {
    "mean": lambda g, x: g.op("Sub", x, g.op("ReduceMean", x, axes=[0])),
    "a little of the mean": lambda g, x: g.op(
        "Add", x, g.op("Mul", g.op("ReduceMean", x, axes=[0]), 1e-3)
    ),
    "sum": lambda g, x: g.op("Add", x, g.op("ReduceSum", x, [0])),
    "peak": lambda g, x: g.op("Add", x, g.op("ReduceMax", x)),
    "floor": lambda g, x: g.op("Sub", x, g.op("ReduceMin", x)),
    "clipped peak": lambda g, x: g.op("Add", x, g.op("Max", g.op("ReduceMax", x), 50.0)),
    "softmax": lambda g, x: g.op("Softmax", x, axis=0),
    "running sum": lambda g, x: g.op("CumSum", x, 0),
    "sum of the rest": lambda g, x: g.op("CumSum", x, 0, reverse=1),
    "reversed": lambda g, x: g.op("Slice", x, [-1], [-(2**31)], [0], [-1]),
    "first row": lambda g, x: g.op("Add", x, g.op("Slice", x, [0], [1], [0])),
    "sorted": _largest_first,
    "attention": lambda g, x: g.op(
        "MatMul", g.op("Softmax", g.op("MatMul", x, g.op("Transpose", x)), axis=1), x
    ),
    "count": lambda g, x: g.op("Div", x, g.rows(x)),
    "place": lambda g, x: g.op("Add", x, _places(g, x)),
}
# The first dimension of the result counts something else.
COUNTING = {
    "boxes": lambda g, x: _where_above(g, x, 0.9),
    "rare boxes": lambda g, x: _where_above(g, x, 5000.0),
    "nearly all": lambda g, x: _where_above(g, x, -5000.0),
    "total": lambda g, x: g.op("ReduceSum", x, [0]),
    "twice": lambda g, x: g.op("Concat", x, x, axis=0),
    "first two": lambda g, x: g.op("Slice", x, [0], [2], [0]),
    "flat": lambda g, x: g.op("Reshape", x, [-1, 2]),
    "turned": lambda g, x: g.op("Transpose", x),
    "pairs": lambda g, x: g.op("MatMul", x, g.op("Transpose", x)),
    "one number": lambda g, x: g.op("ReduceSum", x, keepdims=0),
}
# The shape of x, with its rows where "r" stands.
LAYOUTS = [("r", 4), ("r", 4), ("r", 4), (4, "r"), ("steps", "r", 4), (4,)]


@dataclass
class Generated:
    path: object
    steps: list
    layout: tuple
    has_ranks: bool

    @property
    def is_plainly_batched(self):
        return self.layout == ("r", 4) and self.has_ranks and set(self.steps) <= set(ROW_BY_ROW)

    def request(self, values, rows):
        shape = [{"r": rows, "steps": 2}.get(size, size) for size in self.layout]
        scale = values.choice([0, 1, 1, 30, 10_000, -10_000])
        return (values.random(shape) * scale).astype(np.float32)


def generate(path, seed):
    draw, g = random.Random(seed), Graph(seed)
    layout = draw.choice(LAYOUTS)
    steps = draw.choices(list(ROW_BY_ROW), k=draw.randint(1, 3))
    if (kind := draw.choice([None, MIXING, MIXING, COUNTING])) is MIXING:
        steps.insert(draw.randint(0, len(steps)), draw.choice(list(MIXING)))
    elif kind:
        steps.append(draw.choice(list(COUNTING)))

    x = g.op("Transpose", "x") if layout == (4, "r") else "x"
    x = g.op("Reshape", x, [-1, 4]) if len(layout) != 2 else x
    for step in steps:
        x = (ROW_BY_ROW | MIXING | COUNTING)[step](g, x)
    if kind is not COUNTING and len(layout) == 3:
        x = g.op("Reshape", x, g.op("Shape", "x"))

    # Exporters name dimensions well, not at all, or wrongly.
    name = draw.choice(["batch", "N", None, "unk__7"])
    x_shape = [{"r": name, "steps": name and "steps"}.get(size, size) for size in layout]
    rank = 0 if steps[-1] == "one number" else 2 if kind is COUNTING else max(2, len(layout))
    first = draw.choice([name, name, None, "found" if kind is COUNTING else name])
    has_ranks = draw.random() > 0.1
    y_shape = [first, *[None] * (rank - 1)][:rank] if has_ranks else None
    return Generated(g.save(path, x, x_shape, y_shape), steps, layout, has_ranks)
