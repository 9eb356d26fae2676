"""ONNX Runtime's tuning options, from the parameters."""

from __future__ import annotations

from typing import Any

from npuserve_runtime.backends.base import BackendOptions
from npuserve_runtime.backends.cpus import cpu_allowance
from npuserve_runtime.backends.parameters import switch, whole_number

PARAMETERS = ("intra_op_thread_count", "inter_op_thread_count", "execution_mode")
_LOG_FATAL_ONLY = 4


def session_options(ort: Any, options: BackendOptions) -> Any:
    parameters = options.parameters
    share = max(1, cpu_allowance() // options.instance_count)
    session = ort.SessionOptions()
    session.intra_op_num_threads = (
        whole_number(parameters, "intra_op_thread_count", 0, least=0) or share
    )
    session.inter_op_num_threads = (
        whole_number(parameters, "inter_op_thread_count", 0, least=0) or share
    )
    if switch(parameters, "execution_mode"):
        session.execution_mode = ort.ExecutionMode.ORT_PARALLEL
    # Threads that spin between batches burn the quota that the server needs.
    session.add_session_config_entry("session.intra_op.allow_spinning", "0")
    session.add_session_config_entry("session.inter_op.allow_spinning", "0")
    return session


def run_options(ort: Any, options: BackendOptions) -> Any:
    run = ort.RunOptions()
    # The exception carries the same text, and a caller's bad input is not worth a log line.
    run.log_severity_level = _LOG_FATAL_ONLY
    return run
