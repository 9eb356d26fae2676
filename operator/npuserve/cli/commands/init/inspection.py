"""Works out how an artifact is served, with the very rules that its pod will use."""

from pathlib import Path

from npuserve.accelerators import shipped_classes
from npuserve.cli.commands.init.code import Code
from npuserve.cli.commands.init.draft import Choices, Draft
from npuserve.cli.commands.init.models import inspect_models, remark_on_left_out
from npuserve_runtime import bundled
from npuserve_runtime.backends.registry import BACKENDS
from npuserve_runtime.contract.failure import Failure
from npuserve_runtime.contract.reasons import Reason
from npuserve_runtime.engines.athenaserving.loading import WRAPPER_PLACES
from npuserve_runtime.models.repository.layout import ModelFolder, find_models, model_files
from npuserve_runtime.top_folder import folder_with, top_folders


def inspect_artifact(path: Path, choices: Choices, file: Path | None = None) -> Draft:
    """`file` is the model's file in the folder `path`, where the user named one."""
    folders = find_models(path)
    draft = Draft(choices.accelerator or _class_for(file or path))
    draft.model_names = [folder.name for folder in folders if folder.in_repository]
    tops = top_folders(path) if path.is_dir() else []
    # Among several models, the pod looks only in the folder of the one that modelName names.
    named = [folder for folder in folders if folder.name == choices.name] or folders
    code = Code([*tops, *(folder.directory for folder in named)] if tops else [])
    draft.remarks += code.unreadable
    wrapper_folder = folder_with(path, *WRAPPER_PLACES)
    if tops and Code([wrapper_folder, wrapper_folder / "wrapper"]).has_aiges_wrapper:
        draft.runtime = {"backend": "aiges"}
        draft.needed_image = "`make image VENDOR=aiges` builds one with athenaServing's SDK"
    elif path.suffix == ".bento" or any(map(_holds_bento, tops)):
        draft.runtime = {"name": "bentoml"}
    elif code.bentoml_services:
        draft.runtime = {"name": "bentoml", "application": draft.choose(code.bentoml_services)}
    elif code.ray_applications:
        draft.runtime = {"name": "ray-serve", "application": draft.choose(code.ray_applications)}
    else:
        if code.handlers:
            _add_handler(path, folders, code, draft)
        if draft.runtime.get("handler") in code.predictors:
            handler = draft.runtime["handler"]
            if handler in code.without_inputs and not any(each.config_path for each in folders):
                draft.remarks.append(f"Add spec.inputs and spec.outputs: {handler} declares none.")
            if handler not in code.pipelines:
                remark_on_left_out(path, folders, draft, backend="python")
        # With no model file, the module that cannot be read may have been the model.
        elif code.unreadable and not model_files(path):
            raise Failure(Reason.INVALID_ARTIFACT, code.unreadable[0])
        else:
            inspect_models(path, folders, file, draft)
    if len(folders) > 1:
        draft.remarks.append(f"It serves {', '.join(draft.model_names)}.")
    return draft


def _holds_bento(folder: Path) -> bool:
    return (folder / "bento.yaml").is_file() or any(folder.glob("*.bento"))


def _add_handler(path: Path, folders: list[ModelFolder], code: Code, draft: Draft) -> None:
    handler = draft.runtime["handler"] = draft.choose(code.handlers)
    home = code.folders[handler]
    homes = {each.name: each.directory.resolve() for each in folders}
    if len(folders) > 1:
        draft.handlers_model = next((n for n, folder in homes.items() if folder == home), None)
    missing = ", ".join(code.packages_beyond_the_image(handler))
    if (
        not missing
        or (folder_with(path, bundled.FOLDER) / bundled.FOLDER / bundled.PACKAGES).is_dir()
    ):
        return
    lists = (place / "requirements.txt" for place in (*reversed(top_folders(path)), home))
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
