"""Models for Qualcomm's compiler and emulator."""

import numpy as np
from onnx import helper

from tests.support.tiny_models import save, tensor

QNN = "QNNExecutionProvider"


def emulated(**parameters):
    """The resource's `runtime`."""
    return {"backend": "onnx", "parameters": {"provider": QNN, "emulate": "true", **parameters}}


def attention(path):
    """ids, mask INT64 [batch, length] -> y [batch, length, 8], masked as transformers do it."""
    random = np.random.default_rng(0)
    nodes = [
        helper.make_node("Gather", ["table", "ids"], ["x"]),
        helper.make_node("Transpose", ["x"], ["keys"], perm=[0, 2, 1]),
        helper.make_node("MatMul", ["x", "keys"], ["scores"]),
        helper.make_node("Cast", ["mask"], ["kept"], to=1),
        helper.make_node("Unsqueeze", ["kept", "axis"], ["columns"]),
        helper.make_node("Sub", ["one", "columns"], ["dropped"]),
        helper.make_node("Mul", ["dropped", "lowest"], ["penalty"]),
        helper.make_node("Add", ["scores", "penalty"], ["masked"]),
        helper.make_node("Softmax", ["masked"], ["weights"]),
        helper.make_node("MatMul", ["weights", "x"], ["y"]),
    ]
    constants = {
        "table": random.random((10, 8), np.float32),
        "axis": np.array([1]),
        "one": np.array(1, np.float32),
        "lowest": np.array(np.finfo(np.float32).min),
    }
    inputs = [tensor(name, "INT64", [None, None]) for name in ("ids", "mask")]
    return save(path, nodes, inputs, [tensor("y", "FP32", [None, None, 8])], constants)


def partly_supported(path, batch=None):
    """x FP32 [batch, 4] -> y = sinh(2x). Hexagon has no Sinh."""
    nodes = [
        helper.make_node("Add", ["x", "x"], ["twice"]),
        helper.make_node("Sinh", ["twice"], ["y"]),
    ]
    return save(path, nodes, [tensor("x", "FP32", [batch, 4])], [tensor("y", "FP32", [batch, 4])])


def quantised_affine(path):
    """`tiny_models.affine` in 8 bits, calibrated for x from 0 to 1."""

    def rounded(name, scale, output):
        return [
            helper.make_node("QuantizeLinear", [name, scale, "zero"], [f"{name}8"]),
            helper.make_node("DequantizeLinear", [f"{name}8", scale, "zero"], [output]),
        ]

    nodes = [
        *rounded("x", "to1", "x_"),
        helper.make_node("DequantizeLinear", ["full", "to2", "zero"], ["two"]),
        helper.make_node("DequantizeLinear", ["full", "to1", "zero"], ["one"]),
        helper.make_node("Mul", ["x_", "two"], ["scaled"]),
        *rounded("scaled", "to2", "scaled_"),
        helper.make_node("Add", ["scaled_", "one"], ["sum"]),
        *rounded("sum", "to3", "y"),
    ]
    constants = {f"to{top}": np.array(top / 255, np.float32) for top in (1, 2, 3)}
    constants |= {"zero": np.array(0, np.uint8), "full": np.array(255, np.uint8)}
    shape = [None, 4]
    return save(path, nodes, [tensor("x", "FP32", shape)], [tensor("y", "FP32", shape)], constants)
