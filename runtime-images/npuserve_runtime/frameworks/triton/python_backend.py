"""Our Triton backend: the built-in runtime's backends and handlers behind Triton's scheduler.

Triton's Python backend runs this in one process for each instance of each model version.
"""

import json
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import triton_python_backend_utils as triton
from google.protobuf import json_format
from tritonclient.grpc.model_config_pb2 import ModelConfig

from npuserve_runtime.backends.base import Arrays, InferenceError, WorkerLost
from npuserve_runtime.batching.batch import Layout, Rows, assemble, measure, split
from npuserve_runtime.contract import layout, refusals
from npuserve_runtime.contract.config import DeclaredBatching, ServingConfig
from npuserve_runtime.contract.failure import Failure, Reason
from npuserve_runtime.frameworks.triton.backends import OUR_BACKEND
from npuserve_runtime.models.conversion import reshape
from npuserve_runtime.models.declared import says_unbatched
from npuserve_runtime.models.handlers import find_pipeline
from npuserve_runtime.models.loaded import LoadedModel
from npuserve_runtime.models.loading import load_folder
from npuserve_runtime.models.repository import CONFIG_NAME, ModelFolder
from npuserve_runtime.models.triton_config.pbtxt import config_type
from npuserve_runtime.sdk.errors import BadRequest, Busy
from npuserve_runtime.top_folder import code_folder


class TritonPythonModel:
    @staticmethod
    def auto_complete_config(config: Any) -> Any:
        given = config.as_dict()
        if given["input"] and given["output"]:
            return config
        with ExitStack() as cleanup:
            model = _load(given, Path(triton.get_model_dir()), cleanup)
        for add, tensors, role in (
            (config.add_input, model.signature.inputs, "input"),
            (config.add_output, model.signature.outputs, "output"),
        ):
            for tensor in () if given[role] else tensors:
                fields = {"name": tensor.name, "data_type": config_type(tensor.datatype)}
                add(fields | {"dims": list(tensor.dims) or [1]})
                if not tensor.dims and model.signature.batched:
                    # Triton has no row of rank 0, and `add` refuses the field that spells one.
                    config.as_dict()[role][-1]["reshape"] = {"shape": []}
        if model.signature.batched:
            config.set_max_batch_size(model.policy.max_batch_size)
            if "sequence_batching" not in given:
                config.set_dynamic_batching()
        return config

    def initialize(self, arguments: Mapping[str, str]) -> None:
        self._cleanup = ExitStack()
        folder = Path(arguments["model_repository"], arguments["model_version"])
        self._model = _load(json.loads(arguments["model_config"]), folder, self._cleanup)
        self._model.warm_up()

    def execute(self, requests: list[Any]) -> list[Any]:
        responses: dict[int, Any] = {}
        lanes: dict[Layout, dict[int, Rows]] = {}
        for index, inputs in enumerate(map(self._inputs_of, requests)):
            try:
                rows = Rows(inputs, *measure(inputs, self._model.policy))
                lanes.setdefault(rows.layout, {})[index] = rows
            except BadRequest as error:
                responses[index] = _error_response(error)
        for lane in lanes.values():
            responses |= zip(lane, self._answer(list(lane.values())), strict=True)
        return [responses[index] for index in range(len(requests))]

    def finalize(self) -> None:
        self._cleanup.close()

    def _inputs_of(self, request: Any) -> Arrays:
        """Triton passes tensors in the model's shapes, and an instance takes the client's."""
        arrays = {tensor.name(): tensor.as_numpy() for tensor in request.inputs()}
        for tensor in self._model.signature.inputs:
            if tensor.reshape is not None and tensor.name in arrays:
                arrays[tensor.name] = reshape(arrays[tensor.name], tensor.reshape, tensor.dims)
        return arrays

    def _response(self, outputs: Arrays) -> Any:
        tensors = []
        for tensor in self._model.signature.outputs:
            array = outputs[tensor.name]
            if tensor.reshape is not None:
                array = reshape(array, tensor.dims, tensor.reshape)
            tensors.append(triton.Tensor(tensor.name, np.ascontiguousarray(array)))
        return triton.InferenceResponse(tensors)

    def _answer(self, requests: list[Rows]) -> list[Any]:
        """Triton has made sure that together they fit the row limit."""
        policy = self._model.policy
        if policy.max_batch_size or len(requests) == 1:
            try:
                batch = assemble(requests, policy, np.empty)
                outputs = self._model.instances[0].run(batch.inputs)
                return list(map(self._response, split(batch, outputs, policy)))
            except (BadRequest, InferenceError) as error:
                if len(requests) == 1 or isinstance(error, WorkerLost):
                    return [_error_response(error) for _ in requests]
        # One by one, so that a bad request fails alone.
        return [self._answer([request])[0] for request in requests]


def _load(triton_config: Mapping[str, Any], version: Path, cleanup: ExitStack) -> LoadedModel:
    given = json_format.ParseDict(dict(triton_config), ModelConfig(), ignore_unknown_fields=True)
    settings = ServingConfig.from_environment()
    is_ours = given.backend == OUR_BACKEND
    is_named = is_ours and settings.model_name in (None, given.name)
    config_path = version.parent / CONFIG_NAME if (version.parent / CONFIG_NAME).exists() else None
    batching = settings.batching
    settings = replace(
        settings,
        model_name=given.name,
        backend=settings.backend if is_named and settings.backend != OUR_BACKEND else None,
        handler=settings.handler if is_named else None,
        # The others are the file's own, which may be only metadata.
        parameters={
            name: value.string_value
            for name, value in given.parameters.items()
            if name in (*settings.parameters, "file")
        },
        inputs=(),
        outputs=(),
        batching=DeclaredBatching(
            enabled=False if says_unbatched(given, config_path) else batching.enabled,
            buckets=batching.buckets if is_ours else None,
            lengths=batching.lengths if is_named else None,
        ),
    )
    folders = [version.resolve(), version.parent, Path(layout.MODEL_DIR)]
    if any(find_pipeline(code_folder(folder, settings.handler), settings) for folder in folders):
        raise Failure(
            Reason.UNSUPPORTED_FIELD,
            "runtime.handler names a pipeline, which needs builtin, ray-serve or bentoml",
        )
    folder = ModelFolder(
        given.name, version.parent, config_path, {1: version.resolve()}, versioned=True
    )
    (model,) = load_folder(folder, settings, _backends_part(given, version), folders, cleanup)
    return model


def _backends_part(given: ModelConfig, version: Path) -> ModelConfig:
    """Leaves out what Triton does itself: scheduling, instances and labels."""
    config = ModelConfig(
        max_batch_size=given.max_batch_size,
        parameters=given.parameters,
        optimization=given.optimization,
        model_operations=given.model_operations,
    )
    # Triton turns these on in every config.
    config.optimization.ClearField("input_pinned_memory")
    config.optimization.ClearField("output_pinned_memory")
    if given.WhichOneof("scheduling_choice"):
        config.dynamic_batching.SetInParent()  # Says only that requests may meet.
    if given.backend != OUR_BACKEND:
        config.backend = given.backend
    if (version / given.default_model_filename).exists():
        config.default_model_filename = given.default_model_filename
    config.input.extend(given.input)
    config.output.extend(given.output)
    for tensor in config.output:
        tensor.ClearField("label_filename")
    return config


def _error_response(error: Exception) -> Any:
    code, message = triton.TritonError.INTERNAL, str(error)
    if isinstance(error, BadRequest):
        code = triton.TritonError.INVALID_ARG
    elif isinstance(error, Busy):
        # Only a handler that runs can raise it.
        code, message = triton.TritonError.UNAVAILABLE, f"{message} {refusals.NOTE}"
    return triton.InferenceResponse([], triton.TritonError(message, code))
