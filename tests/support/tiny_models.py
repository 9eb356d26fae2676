"""Small ONNX models with answers that are easy to work out. Each function returns the file's path.

`batch=None` leaves the batch dimension variable.
"""

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

_ONNX_TYPES = {
    "FP16": "FLOAT16",
    "BF16": "BFLOAT16",
    "FP32": "FLOAT",
    "FP64": "DOUBLE",
    "BYTES": "STRING",
}


def tensor(name, datatype, shape):
    element = getattr(TensorProto, _ONNX_TYPES.get(datatype, datatype))
    sizes = [f"dim{index}" if size in (None, -1) else size for index, size in enumerate(shape)]
    return helper.make_tensor_value_info(name, element, sizes)


def save(path, nodes, inputs, outputs, constants=None):
    weights = [numpy_helper.from_array(value, name) for name, value in (constants or {}).items()]
    graph = helper.make_graph(nodes, "tiny", inputs, outputs, weights)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    path.parent.mkdir(parents=True, exist_ok=True)
    onnx.save_model(model, path, format="protobuf")
    return path


def affine(path, batch=None, width=4, scale=2.0):
    """x FP32 [batch, width] -> y = scale * x + 1."""
    nodes = [
        helper.make_node("Mul", ["x", "scale"], ["scaled"]),
        helper.make_node("Add", ["scaled", "one"], ["y"]),
    ]
    constants = {"scale": np.array(scale, np.float32), "one": np.array(1, np.float32)}
    shape = [batch, width]
    return save(path, nodes, [tensor("x", "FP32", shape)], [tensor("y", "FP32", shape)], constants)


def add_sub(path, batch=None, width=16, datatype="INT32"):
    """INPUT0, INPUT1 [batch, width] -> OUTPUT0 = their sum, OUTPUT1 = their difference."""
    names = ["INPUT0", "INPUT1"]
    nodes = [
        helper.make_node("Add", names, ["OUTPUT0"]),
        helper.make_node("Sub", names, ["OUTPUT1"]),
    ]
    inputs = [tensor(name, datatype, [batch, width]) for name in names]
    outputs = [tensor(name, datatype, [batch, width]) for name in ("OUTPUT0", "OUTPUT1")]
    return save(path, nodes, inputs, outputs)


def identity(path, datatype="FP32", dims=(-1,), batch=None):
    """x [batch, *dims] -> y = x."""
    shape = [batch, *dims]
    nodes = [helper.make_node("Identity", ["x"], ["y"])]
    return save(path, nodes, [tensor("x", datatype, shape)], [tensor("y", datatype, shape)])


def image_mean(path, batch=None, size=224):
    """pixel_values FP32 [batch, 3, size, size] -> mean [batch, 3], that of each colour."""
    nodes = [helper.make_node("ReduceMean", ["pixel_values"], ["mean"], axes=[2, 3], keepdims=0)]
    inputs = [tensor("pixel_values", "FP32", [batch, 3, size, size])]
    return save(path, nodes, inputs, [tensor("mean", "FP32", [batch, 3])])


def lookup(path, batch=None):
    """index INT64 [batch, 1] -> value = 10 * index. An index above 9 makes the model fail."""
    nodes = [helper.make_node("Gather", ["table", "index"], ["value"])]
    inputs, outputs = [tensor("index", "INT64", [batch, 1])], [tensor("value", "FP32", [batch, 1])]
    return save(path, nodes, inputs, outputs, {"table": np.arange(0, 100, 10, dtype=np.float32)})


def tokens(path, length=None, masked=True):
    """ids, mask INT64 [batch, length] -> each = 2 * ids, and total [batch, 1] = their masked sum.

    Without `masked`, every position counts 1 more, so that padding changes the total.
    """
    nodes = [
        helper.make_node("Add", ["ids", "ids"], ["each"]),
        helper.make_node("Mul", ["ids", "mask"], ["kept"]),
        helper.make_node("Add", ["kept", "extra"], ["counted"]),
        helper.make_node("ReduceSum", ["counted", "axis"], ["total"]),
    ]
    inputs = [tensor(name, "INT64", [None, length]) for name in ("ids", "mask")]
    outputs = [tensor("each", "INT64", [None, length]), tensor("total", "INT64", [None, 1])]
    constants = {"axis": np.array([1]), "extra": np.array(int(not masked))}
    return save(path, nodes, inputs, outputs, constants)
