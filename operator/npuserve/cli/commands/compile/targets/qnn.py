"""Qualcomm's Hexagon NPU, through the QNN provider of ONNX Runtime."""

import importlib.util
from pathlib import Path

import onnx
import onnxruntime as ort
from onnx.helper import make_node

from npuserve_runtime.backends.base import BackendOptions
from npuserve_runtime.backends.onnx import providers
from npuserve_runtime.contract.failure import Failure, Reason

BACKEND, SUFFIX = "onnx", ".onnx"
PARAMETERS = {"provider": providers.QNN, "emulate": "true"}
CHIPS = {
    "sc8380xp": providers.EMULATED_CHIP,
    "sm8450": {"soc_model": "36", "htp_arch": "69"},
    "sm8550": {"soc_model": "43", "htp_arch": "73"},
    "sm8650": {"soc_model": "57", "htp_arch": "75"},
    "sm8750": {"soc_model": "69", "htp_arch": "79"},
    "sm8850": {"soc_model": "87", "htp_arch": "81"},
}
_FIRST_WITH_EXPAND = 8
_LOG_ERRORS_ONLY = 3


def check_installed() -> None:
    if not importlib.util.find_spec("onnxruntime_qnn"):
        raise Failure(Reason.SDK_MISSING, "the target qnn needs: pip install 'npuserve[qnn]'")
    ort.set_default_logger_severity(_LOG_ERRORS_ONLY)


def prepare(model: onnx.ModelProto) -> None:
    """Spells out the broadcast in each sum that is normalised.

    QAIRT 2.51 fuses such an Add with its LayerNorm, and gets every row but the first wrong if one
    side is shared by the rows, as BERT's positions are. An Expand that changes nothing is dropped.
    """
    if any(each.domain == "" and each.version < _FIRST_WITH_EXPAND for each in model.opset_import):
        return
    nodes = list(model.graph.node)
    normalised = {n.input[0] for n in nodes if n.op_type in ("LayerNormalization", "ReduceMean")}
    del model.graph.node[:]
    for node in nodes:
        if node.op_type == "Add" and node.output[0] in normalised:
            sides = list(node.input)
            for side in 0, 1:
                shape, whole = (f"{node.output[0]}/npuserve_{n}{side}" for n in ("shape", "whole"))
                model.graph.node.append(make_node("Shape", [sides[1 - side]], [shape]))
                model.graph.node.append(make_node("Expand", [sides[side], shape], [whole]))
                node.input[side] = whole
        model.graph.node.append(node)


def compile_file(source: Path, binary: Path, chip: str) -> None:
    session_options = ort.SessionOptions()
    providers.write_context(session_options, binary, embed=True)
    settings = CHIPS[chip] | {"offload_graph_io_quantization": "0"}
    # Operators may stay on the CPU for now, so that the file shows which ones do.
    parameters = PARAMETERS | {"allow_cpu_nodes": "true"}
    parameters |= {f"provider.{key}": value for key, value in settings.items()}
    try:
        providers.open_session(ort, session_options, BackendOptions(str(source), parameters))
    except providers.NoOperatorsTaken:
        binary = source
    graph = onnx.load(binary, load_external_data=False).graph
    if left := sorted({node.op_type for node in graph.node} - {"EPContext"}):
        how = "on the CPU" if binary == source else "with the parameter allow_cpu_nodes"
        raise Failure(
            Reason.UNSUPPORTED_CONFIG,
            f"Hexagon's compiler does not take these operators: {', '.join(left)}. Export the"
            f" model without them, or serve the source itself {how}",
        )
