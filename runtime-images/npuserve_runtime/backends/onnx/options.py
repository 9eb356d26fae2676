"""ONNX Runtime's tuning options, from the parameters."""

from __future__ import annotations

import os
import re
from typing import Any

from npuserve_runtime.backends.base import BackendOptions
from npuserve_runtime.contract.parameters import bad_parameter, one_of, switch, whole_number

# Each is off unless asked for. Threads that spin between batches burn the server's CPU quota.
_SESSION_SWITCHES = (
    "session.intra_op.allow_spinning",
    "session.inter_op.allow_spinning",
    "session.force_spinning_stop",
    "session.use_device_allocator_for_initializers",
)
_ARENA_SHRINKAGE = "memory.enable_memory_arena_shrinkage"
_ARENAS = re.compile(r"((cpu|gpu)(:[0-9]+)?(;|$))+")
PARAMETERS = (
    *("intra_op_thread_count", "inter_op_thread_count", "execution_mode"),
    *("enable_mem_arena", "enable_mem_pattern", "graph_optimization_level", "op_libraries"),
    _ARENA_SHRINKAGE,
    *_SESSION_SWITCHES,
)
_GRAPH_LEVELS = {
    "disabled": "ORT_DISABLE_ALL",
    "basic": "ORT_ENABLE_BASIC",
    "extended": "ORT_ENABLE_EXTENDED",
    "all": "ORT_ENABLE_ALL",
}
_LOG_FATAL_ONLY = 4


def session_options(ort: Any, options: BackendOptions) -> Any:
    parameters = options.parameters
    session = ort.SessionOptions()

    def threads(key: str) -> int:
        return whole_number(parameters, key, 0, least=0) or options.cpu_threads

    session.intra_op_num_threads = threads("intra_op_thread_count")
    session.inter_op_num_threads = threads("inter_op_thread_count")
    if switch(parameters, "execution_mode"):
        session.execution_mode = ort.ExecutionMode.ORT_PARALLEL
    if "enable_mem_arena" in parameters:
        session.enable_cpu_mem_arena = switch(parameters, "enable_mem_arena")
    if "enable_mem_pattern" in parameters:
        session.enable_mem_pattern = switch(parameters, "enable_mem_pattern")
    if "graph_optimization_level" in parameters:
        level = one_of(parameters, "graph_optimization_level", _GRAPH_LEVELS)
        session.graph_optimization_level = getattr(ort.GraphOptimizationLevel, level)
    for key in _SESSION_SWITCHES:
        session.add_session_config_entry(key, str(int(switch(parameters, key))))
    for library in filter(None, parameters.get("op_libraries", "").split(os.pathsep)):
        beside_model = options.file.parent / library
        session.register_custom_ops_library(str(beside_model) if beside_model.exists() else library)
    return session


def run_options(ort: Any, options: BackendOptions) -> Any:
    run = ort.RunOptions()
    # The exception carries the same text, and a caller's bad input is not worth a log line.
    run.log_severity_level = _LOG_FATAL_ONLY
    parameters = options.parameters
    arenas = parameters.get(_ARENA_SHRINKAGE)
    if arenas:
        if not _ARENAS.fullmatch(arenas):
            raise bad_parameter(_ARENA_SHRINKAGE, arenas, "a list such as cpu:0 or cpu:0;gpu:0")
        # ONNX Runtime would load the model, and then refuse every batch.
        turned_off = "enable_mem_arena" in parameters and not switch(parameters, "enable_mem_arena")
        if ("cpu" in arenas and turned_off) or ("gpu" in arenas and not options.device_count):
            expected = "arenas that exist: gpu needs a card, and cpu needs enable_mem_arena"
            raise bad_parameter(_ARENA_SHRINKAGE, arenas, expected)
        run.add_run_config_entry(_ARENA_SHRINKAGE, arenas)
    return run
