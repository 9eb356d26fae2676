"""Works out how an artifact is served, with the very rules that its pod will use."""

from dataclasses import dataclass, field, replace
from pathlib import Path

from tritonclient.grpc.model_config_pb2 import ModelConfig

from npuserve.accelerators import find_class, shipped_classes
from npuserve.api.base import Json
from npuserve.scaffold.code import Code
from npuserve_runtime.backends.registry import BACKENDS
from npuserve_runtime.config import Hardware, ServingConfig
from npuserve_runtime.failure import Failure
from npuserve_runtime.models import features
from npuserve_runtime.models.loading import load_models
from npuserve_runtime.models.pbtxt import read_config
from npuserve_runtime.models.repository import (
    ModelFolder,
    find_models,
    model_files,
    served_versions,
)
from npuserve_runtime.models.selection import choose_backend, choose_files

# They need no card and no vendor's SDK, so the model can be loaded here.
_LOADABLE_BACKENDS = ("onnx", "simulated")


@dataclass
class Draft:
    accelerator: str
    runtime: Json = field(default_factory=dict)
    batching: Json = field(default_factory=dict)
    # The name that a repository gives its first model, if it has several.
    model_name: str | None = None
    remarks: list[str] = field(default_factory=list)


def inspect_artifact(path: Path, accelerator: str | None) -> Draft:
    folders = find_models(path)
    draft = Draft(accelerator or _class_for(path))
    code = Code([path, folders[0].directory] if path.is_dir() else [])
    draft.remarks += code.unreadable
    if code.has_aiges_wrapper or Code([path / "wrapper"]).has_aiges_wrapper:
        draft.runtime = {"backend": "aiges"}
        draft.remarks.append("Set runtime.image to one built with `make image VENDOR=aiges`.")
    elif (path / "bento.yaml").is_file() or path.suffix == ".bento" or any(path.glob("*.bento")):
        draft.runtime = {"name": "bentoml"}
    elif code.bentoml_services:
        draft.runtime = {"name": "bentoml", "application": _first(code.bentoml_services, draft)}
    elif code.ray_applications:
        draft.runtime = {"name": "ray-serve", "application": _first(code.ray_applications, draft)}
    else:
        if code.handlers:
            draft.runtime = {"handler": _first(code.handlers, draft)}
        if draft.runtime.get("handler") not in code.predictors:
            # With no model file, the module that cannot be read may have been the model.
            if code.unreadable and not model_files(path):
                raise Failure("InvalidArtifact", code.unreadable[0])
            _inspect_models(path, folders, draft)
    if len(folders) > 1:
        draft.model_name = folders[0].name
        draft.remarks.append(f"It serves {', '.join(each.name for each in folders)}.")
    return draft


def _first(candidates: list[str], draft: Draft) -> str:
    if others := candidates[1:]:
        draft.remarks.append(f"In place of {candidates[0]} you could serve {', '.join(others)}.")
    return candidates[0]


def _class_for(path: Path) -> str:
    """The first shipped class that runs a file which a CPU cannot."""
    compiled = [file for file in model_files(path) if file.suffix not in (".onnx", ".ort", ".xml")]
    for name, spec in shipped_classes().items():
        if spec.backend in BACKENDS and any(map(BACKENDS[spec.backend].accepts, compiled)):
            return name
    return "cpu"


def _inspect_models(path: Path, folders: list[ModelFolder], draft: Draft) -> None:
    hardware = find_class(draft.accelerator, {})
    config = ServingConfig(
        hardware=Hardware(draft.accelerator, 1 if hardware.pool else 0, hardware.backend)
    )
    try:
        backends = {_backend(folder, config, draft) for folder in folders}
    except Failure as failure:
        if failure.reason != "UnsupportedConfig":
            raise
        if not any(folder.config_path or folder.versioned for folder in folders):
            raise Failure(
                failure.reason,
                f"{failure.message}, in Triton's layout: NAME/config.pbtxt and NAME/1/FILE",
            ) from None
        draft.runtime = {"name": "triton"} | draft.runtime
        draft.remarks.append(f"Triton serves it: {failure.message.partition('. Serve')[0]}.")
        return
    if backends <= set(_LOADABLE_BACKENDS):
        _load(path, replace(config, parameters=draft.runtime.get("parameters", {})), draft)
    elif "openvino" in backends and not hardware.sdk:
        draft.remarks.append("Set runtime.image to one built with `make image VENDOR=openvino`.")
    elif hardware.sdk:
        draft.remarks.append(
            f"It needs an image with the vendor's SDK: `make image VENDOR={hardware.sdk}`."
        )


def _backend(folder: ModelFolder, config: ServingConfig, draft: Draft) -> str:
    file_config = read_config(folder.config_path) if folder.config_path else ModelConfig()
    if folder.config_path:
        features.check_features(file_config, folder, [folder], config.hardware.count, False)
    location = folder.versions[served_versions(folder, file_config)[-1]]
    backend = choose_backend(location, config, file_config)
    if not BACKENDS[backend].files:
        return backend
    try:
        choose_files(location, backend, config, file_config)
    except Failure:
        files = [file for file in model_files(location) if BACKENDS[backend].accepts(file)]
        if len(files) < 2 or folder.in_repository:
            raise
        names = [str(file.relative_to(location)) for file in files]
        draft.runtime["parameters"] = {"file": _first(names, draft)}
    return backend


def _load(path: Path, config: ServingConfig, draft: Draft) -> None:
    models = load_models(path, config)
    for model in models:
        model.close()
    if len({model.name for model in models}) > 1:
        return
    signature, policy = models[-1].signature, models[-1].policy
    for role, tensors in (("Input", signature.inputs), ("Output", signature.outputs)):
        draft.remarks += [
            f"{role} {each.name}: {each.datatype} {list(signature.shape(each))}" for each in tensors
        ]
    # What a config.pbtxt says stays there, so that it has one home.
    if signature.batched and not any(folder.config_path for folder in find_models(path)):
        sizes = {"buckets": list(policy.buckets)}
        draft.batching = sizes if policy.buckets else {"maxBatchSize": policy.max_batch_size}
