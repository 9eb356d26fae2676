"""Models for Qualcomm's compiler and emulator."""

import shutil

import numpy as np
from onnx import helper

from hack.resnet import EXAMPLE
from tests.support.tiny_models import save, tensor

QNN = "QNNExecutionProvider"


def emulated(**parameters):
    """The resource's `runtime`."""
    return {"backend": "onnx", "parameters": {"provider": QNN, "emulate": "true", **parameters}}


def embeddings(path):
    """ids INT64 [batch, length] -> y [batch, length, 64]: the first layer of BERT, for 10 words."""
    random = np.random.default_rng(0)
    nodes = [
        helper.make_node("Gather", ["words", "ids"], ["meanings"]),
        helper.make_node("Shape", ["ids"], ["length"], start=1),
        helper.make_node("Slice", ["places", "zero", "length", "one"], ["positions"]),
        helper.make_node("Add", ["meanings", "positions"], ["sum"]),
        helper.make_node("LayerNormalization", ["sum", "gain"], ["y"]),
    ]
    constants = {
        "words": random.random((10, 64), np.float32),
        "places": random.random((1, 32, 64), np.float32),
        "gain": np.ones(64, np.float32),
        "zero": np.array([0]),
        "one": np.array([1]),
    }
    inputs = [tensor("ids", "INT64", [None, None])]
    return save(path, nodes, inputs, [tensor("y", "FP32", [None, None, 64])], constants)


def small_resnet(folder):
    """The ResNet-50 example's artifact, with one residual block of random weights for a model."""
    random = np.random.default_rng(0)
    nodes = [
        helper.make_node("Conv", ["pixels", "stem"], ["patches"], strides=[8, 8]),
        helper.make_node("Relu", ["patches"], ["positive"]),
        helper.make_node("MaxPool", ["positive"], ["x"], kernel_shape=[2, 2], strides=[2, 2]),
        helper.make_node("Conv", ["x", "block"], ["change"], pads=[1] * 4),
        helper.make_node("Add", ["x", "change"], ["sum"]),
        helper.make_node("GlobalAveragePool", ["sum"], ["means"]),
        helper.make_node("Flatten", ["means"], ["features"]),
        helper.make_node("Gemm", ["features", "head"], ["logits"], transB=1),
    ]
    shapes = {"stem": (8, 3, 3, 3), "block": (8, 8, 3, 3), "head": (10, 8)}
    constants = {name: random.normal(0, 0.3, shape).astype("f4") for name, shape in shapes.items()}
    pixels = tensor("pixels", "FP32", [None, 3, 224, 224])
    save(folder / "model.onnx", nodes, [pixels], [tensor("logits", "FP32", [None, 10])], constants)
    (folder / "labels.txt").write_text("".join(f"class {n}\n" for n in range(10)))
    shutil.copy(EXAMPLE / "handler.py", folder)
    return folder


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
        helper.make_node("DequantizeLinear", ["top", "to1", "zero"], ["one"]),
        helper.make_node("Mul", ["x_", "two"], ["scaled"]),
        *rounded("scaled", "to2", "scaled_"),
        helper.make_node("Add", ["scaled_", "one"], ["sum"]),
        *rounded("sum", "to3", "y"),
    ]
    constants = {f"to{top}": np.array(top / 255, np.float32) for top in (1, 2, 3)}
    constants |= {"zero": np.uint8(0), "full": np.uint8(255), "top": np.uint8(255)}
    shape = [None, 4]
    return save(path, nodes, [tensor("x", "FP32", shape)], [tensor("y", "FP32", shape)], constants)
