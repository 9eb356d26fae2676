"""Decides whether the manifest gets a `batching.timeout`, and says what it does."""

from typing import Any

from npuserve.cli.commands.init.code import PythonModules
from npuserve.cli.commands.init.draft import Draft, InitOptions
from npuserve_runtime.models.repository import ModelFolder
from npuserve_runtime.models.triton_config.pbtxt import read_config


def takes_timeout(folders: list[ModelFolder], code: PythonModules, draft: Draft) -> bool:
    """Not where the runtime would refuse it, or where it would override the artifact's own."""
    runtime = draft.runtime.get("name")
    if runtime == "ray-serve":
        return True
    if runtime == "bentoml":
        # With several services, only the pod can tell which of them the application uses.
        methods = code.batchable_methods if len(code.bentoml_services) == 1 else []
        return bool(methods) and not any("max_latency_ms" in each for each in methods)
    configs = [read_config(folder.config_path) for folder in folders]
    if any(_has_timeout(config.dynamic_batching) for config in configs):
        return False
    if runtime == "triton":
        # The timeout is the dynamic batcher's, which it must not turn on for any model.
        schedulers = {
            each.WhichOneof("scheduling_choice")
            for each in configs
            if each.max_batch_size or not (each.input or each.output)
        }
        return "dynamic_batching" in schedulers and None not in schedulers
    return True


def _has_timeout(batcher: Any) -> bool:
    queues = (batcher.default_queue_policy, *batcher.priority_queue_policy.values())
    return any(queue.default_timeout_microseconds for queue in queues)


def add_timeout(draft: Draft, options: InitOptions) -> None:
    # An emulator may take a minute for one batch.
    draft.batching["timeout"] = "10m" if options.emulate else "30s"
    draft.remarks.append(
        "batching.timeout refuses a request that has waited that long. Without it, the queue can"
        " hold minutes of work."
    )
    if draft.runtime.get("name") == "ray-serve":
        draft.remarks.append("Ray Serve counts a request's running time toward it too.")
    elif draft.runtime.get("name") == "bentoml":
        draft.remarks.append(
            "With batching set, a service that calls a batchable method gets more threads. If it"
            " is not thread-safe, set its `threads`."
        )
