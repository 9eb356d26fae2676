"""Works out how an artifact is served, with the same rules that its pod will use."""

import asyncio
import logging
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path

from npuserve.accelerators import find_class, shipped_classes
from npuserve.api.base import Json
from npuserve.cli.commands.init.code import PythonModules
from npuserve.cli.commands.init.draft import Draft, InitOptions
from npuserve.cli.commands.init.engines import engine_draft
from npuserve.cli.commands.init.text_task import lengths_for, patterns_for, task_of
from npuserve.cli.commands.init.timeout import add_timeout, takes_timeout
from npuserve.cli.commands.init.upload import needed_files
from npuserve.cli.local.model import local_engine
from npuserve_runtime import bundled
from npuserve_runtime.backends.onnx.providers import CPU, QNN
from npuserve_runtime.backends.registry import BACKENDS
from npuserve_runtime.backends.shape_files import SHAPE_TAG, untagged
from npuserve_runtime.backends.user_code import holds_bento
from npuserve_runtime.contract.config import Hardware, ServingConfig
from npuserve_runtime.contract.failure import Failure, Reason
from npuserve_runtime.engines.athenaserving.engine import WRAPPER_PLACES
from npuserve_runtime.engines.base import ModelInfo
from npuserve_runtime.models.declared import read_declared, says_unbatched
from npuserve_runtime.models.left_out import left_out, served_files
from npuserve_runtime.models.loaded import LoadedModel
from npuserve_runtime.models.loading import load_models
from npuserve_runtime.models.onnx.graph import compiled_for
from npuserve_runtime.models.policy import BatchingPolicy
from npuserve_runtime.models.repository import (
    ModelFolder,
    find_models,
    model_files,
    served_versions,
)
from npuserve_runtime.models.selection import Selection, select_versions
from npuserve_runtime.models.triton_config import features
from npuserve_runtime.models.triton_config.features import NeedsTriton
from npuserve_runtime.models.triton_config.parameters import backend_parameters
from npuserve_runtime.models.triton_config.pbtxt import read_config
from npuserve_runtime.top_folder import folder_with, top_folders

# They need no card and no vendor's SDK, so the model can be loaded here.
_LOADABLE_BACKENDS = ("onnx", "simulated")
# What providers write as an EPContext node's source, where that is not their name.
_PROVIDERS = {"QNN": QNN, "OpenVINO": "OpenVINOExecutionProvider"}


def inspect_artifact(path: Path, options: InitOptions, file: Path | None = None) -> Draft:
    """`file` is the model's file in the folder `path`, where the user named one."""
    folders = find_models(path)
    draft = Draft(options.accelerator or _class_for(file or path))
    draft.model_names = [folder.name for folder in folders if folder.in_repository]
    tops = top_folders(path) if path.is_dir() else []
    # Among several models, the pod looks only in the folder of the one that modelName names.
    named = [folder for folder in folders if folder.name == options.name] or folders
    code = PythonModules([*tops, *(folder.directory for folder in named)] if tops else [])
    draft.remarks += code.unreadable
    wrapper_folder = folder_with(path, *WRAPPER_PLACES)
    if tops and PythonModules([wrapper_folder, wrapper_folder / "wrapper"]).has_aiges_wrapper:
        draft.runtime = {"backend": "aiges"}
        draft.needed_image = "`make image VENDOR=aiges` builds one with athenaServing's SDK"
    elif path.suffix == ".bento" or any(map(holds_bento, tops)):
        draft.runtime = {"name": "bentoml"}
    elif code.bentoml_services:
        draft.runtime = {"name": "bentoml", "application": draft.choose(code.bentoml_services)}
    elif code.ray_applications:
        draft.runtime = {"name": "ray-serve", "application": draft.choose(code.ray_applications)}
    elif not (code.handlers or _is_tritons(folders)) and (
        engine := engine_draft(path, file, options)
    ):
        return engine
    else:
        if code.handlers:
            _add_handler(path, folders, code, draft)
        if draft.runtime.get("handler") in code.predictors:
            handler = draft.runtime["handler"]
            if handler in code.without_inputs and not any(each.config_path for each in folders):
                draft.remarks.append(f"Add spec.inputs and spec.outputs: {handler} declares none.")
            if handler not in code.pipelines:
                _remark_on_left_out(path, folders, draft, backend="python")
        # With no model file, the module that cannot be read may have been the model.
        elif code.unreadable and not model_files(path):
            raise Failure(Reason.INVALID_ARTIFACT, code.unreadable[0])
        else:
            _inspect_models(path, folders, file, draft)
    if len(folders) > 1:
        draft.remarks.append(f"It serves {', '.join(draft.model_names)}.")
    if takes_timeout(folders, code, draft):
        add_timeout(draft, options)
    return draft


def _is_tritons(folders: list[ModelFolder]) -> bool:
    return any(folder.config_path or folder.versioned for folder in folders)


def _add_handler(path: Path, folders: list[ModelFolder], code: PythonModules, draft: Draft) -> None:
    handler = draft.runtime["handler"] = draft.choose(code.handlers)
    code_folder = code.folders[handler]
    if len(folders) > 1:
        owners = (each.name for each in folders if each.directory.resolve() == code_folder)
        draft.handlers_model = next(owners, None)
    missing = ", ".join(code.packages_not_in_image(handler))
    packages = folder_with(path, bundled.FOLDER) / bundled.FOLDER / bundled.PACKAGES
    if not missing or packages.is_dir():
        return
    lists = (place / "requirements.txt" for place in (*reversed(top_folders(path)), code_folder))
    draft.requirements = next((each for each in lists if each.is_file()), None)
    if not draft.requirements:
        draft.remarks.append(
            f"The handler imports {missing}, which npuserve's image lacks. Unless runtime.image has"
            " that, add `--requirements FILE` to the push."
        )


def _class_for(path: Path) -> str:
    """The first shipped class that runs a file which a CPU cannot."""
    compiled = [file for file in model_files(path) if file.suffix not in (".onnx", ".ort", ".xml")]
    for name, spec in shipped_classes().items():
        if spec.backend in BACKENDS and any(map(BACKENDS[spec.backend].accepts, compiled)):
            return name
    return "cpu"


def _inspect_models(
    path: Path, folders: list[ModelFolder], file: Path | None, draft: Draft
) -> None:
    """`file` is the model's file, where the user named one in the folder `path`."""
    if file and model_files(path) != [file]:
        draft.set_parameter("file", file.name)
    try:
        files = {folder.name: _inspect_folder(folder, folders, draft) for folder in folders}
    except NeedsTriton as failure:
        if not _is_tritons(folders):
            raise Failure(
                failure.reason,
                f"{failure.message}, in Triton's layout: NAME/config.pbtxt and NAME/1/FILE",
            ) from None
        draft.runtime = {"name": "triton"} | draft.runtime
        draft.remarks.append(f"It needs Triton: {failure.what}.")
        configs = (read_config(folder.config_path) for folder in folders)
        draft.has_sequences = any(each.HasField("sequence_batching") for each in configs)
        if failure.lacking:
            draft.needed_image = f"npuserve's Triton image lacks {failure.lacking}"
        _remark_on_left_out(path, folders, draft, backend="python")
        return
    backends = {backend for backend, _ in files.values()}
    served = [each for _, own in files.values() for each in own]
    is_compiled = _add_provider(served, draft)
    is_loadable = backends <= set(_LOADABLE_BACKENDS) and not is_compiled
    has_code = "handler" in draft.runtime or _is_tritons(folders)
    has_task = not has_code and _add_task(path, served, draft, is_loadable=is_loadable)
    if not draft.artifact:
        _remark_on_left_out(path, folders, draft)
    sdk = find_class(draft.accelerator, {}).sdk
    if sdk and not draft.needed_image:
        draft.remarks.append(f"It needs an image with the vendor's SDK: `make image VENDOR={sdk}`.")
    elif "openvino" in backends and not sdk:
        draft.needed_image = "`make image VENDOR=openvino` builds one with OpenVINO"
    if has_task:
        return
    if is_loadable:
        _load(path, folders, backends, draft)
        return
    for folder in folders:
        _, notes = backend_parameters(
            files[folder.name][0], _settings(draft), read_config(folder.config_path)
        )
        draft.remarks += [f"{folder.name}: {note}." for note in notes.values()]


def _add_task(path: Path, served: list[Path], draft: Draft, *, is_loadable: bool) -> bool:
    if not (task := task_of(path, served[0])):
        return False
    if is_loadable:
        try:
            _size_task(path, task, draft)
        except Failure as failure:
            if failure.reason != Reason.UNSUPPORTED_CONFIG:
                raise
            draft.remarks.append(f"It is served as tensors, since {failure.message}.")
            return False
    draft.runtime["task"] = task
    if patterns := patterns_for(path, served):
        draft.artifact["include"] = patterns
    return True


def _size_task(path: Path, task: str, draft: Draft) -> None:
    config = _settings(draft)
    backend = config.backend or config.hardware.default_backend
    on_cpu = {"provider": CPU} if config.hardware.count and backend != "simulated" else {}
    config = replace(config, task=task, parameters={**config.parameters, **on_cpu})

    async def load() -> ModelInfo:
        async with local_engine(path, config) as engine:
            return engine.info

    with _without_logging():
        info = asyncio.run(load())
    draft.remarks += [f"Note on {topic}: {note}" for topic, note in info.notes.items()]
    policy, signature = info.policy, info.signature
    if signature.batched and policy.merge_requests:
        draft.batching = _batch_sizes(policy)
        varies = all(tensor.dims == (-1,) for tensor in signature.inputs)
        # A CPU takes any length, and the server pads less without buckets.
        needs_lengths = config.hardware.count and varies and not policy.lengths
        if needs_lengths and (lengths := lengths_for(path)):
            draft.batching["lengths"] = lengths


@contextmanager
def _without_logging() -> Iterator[None]:
    """The manifest's comments say all that the log would."""
    logging.disable(logging.WARNING)
    try:
        yield
    finally:
        logging.disable(logging.NOTSET)


def _remark_on_left_out(
    path: Path, folders: list[ModelFolder], draft: Draft, backend: str | None = None
) -> None:
    config = _settings(draft)
    config = replace(config, backend=backend or config.backend)
    versions = (select_versions(each, config, read_config(each.config_path)) for each in folders)
    served = served_files(selection for each in versions for selection in each.values())
    draft.remarks += [f"{line}." for line in left_out(path, folders, served, config)]


def _settings(draft: Draft) -> ServingConfig:
    hardware = find_class(draft.accelerator, {})
    return ServingConfig(
        hardware=Hardware(draft.accelerator, 1 if hardware.pool else 0, hardware.backend),
        backend=draft.runtime.get("backend"),
        handler=draft.runtime.get("handler"),
        parameters=draft.runtime.get("parameters", {}),
    )


def _inspect_folder(
    folder: ModelFolder, folders: list[ModelFolder], draft: Draft
) -> tuple[str, list[Path]]:
    """Its backend, and the files that are served. All that they need is there."""
    config, file_config = _settings(draft), read_config(folder.config_path)
    if folder.config_path:
        features.check_features(file_config, folder, folders, config.hardware.count, False)
    read_declared(config, file_config, folder.directory)  # Looks for the label files.
    files = []
    for version in served_versions(folder, file_config):
        location = folder.versions[version]
        selection = Selection(location, _settings(draft), file_config)
        backend = selection.backend
        try:
            files += selection.files
        except Failure:
            kind = BACKENDS[backend]
            others = [each for each in model_files(location) if kind.accepts(each)]
            if len(others) < 2 or len(folders) > 1 or file_config.default_model_filename:
                raise
            others.sort(key=lambda each: len(each.parts))
            names = [str(each.relative_to(location)) for each in others]
            draft.set_parameter("file", draft.choose(names))
            files.append(others[0])
    for file in files:
        needed_files(file)
    return backend, files


def _add_provider(files: list[Path], draft: Draft) -> bool:
    """Whether the files are compiled ONNX, which only their own provider can load."""
    sources = {file: compiled_for(file) for file in files}
    compiled = {file: source for file, source in sources.items() if source is not None}
    if not compiled:
        return False
    providers = {_PROVIDERS.get(source, source) for source in compiled.values()}
    name, provider = next(iter(compiled)).name, min(providers)
    if len(providers) > 1 or not provider:
        raise Failure(
            Reason.INVALID_ARTIFACT,
            f"{name} is compiled, but the artifact's files do not name one execution provider."
            " Write the manifest by hand, with runtime.parameters.provider",
        )
    draft.runtime["backend"] = "onnx"
    draft.set_parameter("provider", provider)
    if len(compiled) < len(files):
        draft.remarks.append(f"{provider} compiles the other ONNX models as they load.")
    tags = [tag[0][1:] for file in compiled if (tag := SHAPE_TAG.search(file.name))]
    if tags:
        name = untagged(next(iter(compiled))).name
    shapes = f", in the shapes {', '.join(dict.fromkeys(tags))}" if tags else ""
    draft.remarks.append(f"{name} is compiled for {provider}{shapes}, so init did not load it.")
    if draft.accelerator == "cpu":
        draft.remarks.append("Set accelerator.type to the class or the resource of the NPU.")
    if provider == QNN:
        draft.remarks.append('With no NPU, it needs the parameter emulate: "true", from --emulate.')
        draft.needed_image = "`make image VENDOR=qnn` builds one with the provider"
    else:
        draft.needed_image = f"npuserve's image lacks {provider}"
    return True


def _load(path: Path, folders: list[ModelFolder], backends: set[str], draft: Draft) -> None:
    config = _settings(draft)
    # The pod's card is not here, and the CPU tells the same of the model.
    on_cpu = {"provider": CPU} if backends == {"onnx"} and _names_provider(config, folders) else {}
    config = replace(config, handler=None, parameters={**config.parameters, **on_cpu})
    with _without_logging(), ExitStack() as cleanup:
        models = load_models(path, config)
        for model in models:
            cleanup.callback(model.close)
        for model in models:
            model.warm_up()
    latest = {model.name: model for model in models}
    if len(latest) == 1:
        _describe(models[-1], folders[0], draft)
    for model in latest.values():
        notes = dict(model.notes)
        if on_cpu:
            notes.pop("optimization", None)
        prefix = f"{model.name}: " if len(latest) > 1 else ""
        draft.remarks += [f"{prefix}Note on {topic}: {note}" for topic, note in notes.items()]


def _batch_sizes(policy: BatchingPolicy) -> Json:
    if policy.buckets:
        return {"buckets": list(policy.buckets)}
    return {"maxBatchSize": policy.max_batch_size}


def _names_provider(config: ServingConfig, folders: list[ModelFolder]) -> bool:
    settings = (
        backend_parameters("onnx", config, read_config(each.config_path))[0] for each in folders
    )
    return bool(config.hardware.count) or any({"provider", "device"} & set(s) for s in settings)


def _describe(model: LoadedModel, folder: ModelFolder, draft: Draft) -> None:
    signature, policy = model.signature, model.policy
    for role, tensors in (("Input", signature.inputs), ("Output", signature.outputs)):
        draft.remarks += [
            f"{role} {each.name}: {each.datatype} {list(signature.shape(each))}" for each in tensors
        ]
    if not signature.batched and "batching" not in model.notes:
        reason = "its tensors have no first dimension in common that counts rows"
        if says_unbatched(read_config(folder.config_path), folder.config_path):
            reason = "config.pbtxt has max_batch_size 0"
        draft.remarks.append(f"Note on batching: served unbatched, since {reason}")
    if folder.config_path:
        return  # What a config.pbtxt says stays there, so that it is stated once.
    if not signature.batched:
        draft.batching = {"enabled": False}
    elif policy.merge_requests:  # Otherwise its rows are unverified, and sizes would declare them.
        draft.batching = _batch_sizes(policy)
