"""Recognises a language model, and the engine that serves it."""

import glob
import tempfile
from pathlib import Path

from npuserve.api.base import Json
from npuserve.cli.commands.init.draft import Draft, InitOptions
from npuserve.cli.commands.init.upload import GGUF_PART, gguf_parts, is_gguf
from npuserve.cli.local.language import is_generative
from npuserve.cli.terminal import path_word
from npuserve_runtime.artifacts.contents import read_contents
from npuserve_runtime.contract.contents import MAX_LISTED, CompiledLimits, Contents
from npuserve_runtime.contract.failure import Failure, Reason
from npuserve_runtime.models.repository import model_files, walk

_WEIGHTS = ("*.safetensors", "pytorch_model*.bin")
# What Hub repositories offer beside safetensors.
_OTHER_WEIGHTS = (
    *("pytorch_model*.bin", "*.pth", "*.h5", "*.msgpack", "*.ot", "*.tflite", "*.gguf"),
    *("*.onnx", "*.onnx_data", "*.onnx.data", "openvino*.bin"),
)
# optimum-rbln compiles this for every decoder.
_RBLN_PREFILL = "prefill.rbln"


def engine_draft(path: Path, file: Path | None, options: InitOptions) -> Draft | None:
    """None for any other artifact. `file` is the one that the user named in the folder `path`."""
    if file or path.is_file():
        return _named_gguf(file or path, options) if is_gguf(file or path) else None
    contents, tensor_files = read_contents(path), model_files(path)
    has_prefill = any(each.name == _RBLN_PREFILL for each in tensor_files)
    if contents.problem and (has_prefill or not tensor_files):
        raise Failure(Reason.INVALID_ARTIFACT, contents.problem)
    if contents.hub_folder:
        folder = path / contents.hub_folder
        generates = is_generative(folder)
        if (limits := contents.compiled) and (
            has_prefill or generates or (generates is None and limits.max_model_len)
        ):
            return _compiled(limits, options)
        if generates and any(any(folder.glob(each)) for each in _WEIGHTS):
            return _hub_model(path, folder, options)
    return (
        _gguf_folder(path, contents, options) if contents.gguf_models and not tensor_files else None
    )


def _vllm(accelerator: str) -> Draft:
    draft = Draft(accelerator, {"name": "vllm"}, is_engine=True)
    draft.needed_image = "npuserve ships no vLLM, so name the image of your card's vendor"
    return draft


def _hub_model(root: Path, folder: Path, options: InitOptions) -> Draft:
    draft = _vllm(options.accelerator or "cpu")
    if not options.accelerator:
        draft.remarks.append("Set accelerator.type to the class or the resource of the NPU.")
    draft.remarks.append(
        "llm.maxModelLen and llm.maxSequences bound the card's memory. Without the first, vLLM"
        " makes room for the model's whole context."
    )
    if any(folder.glob("*.safetensors")):
        files = [each.relative_to(root) for each in walk(root)]
        others = {
            str(Path(glob.escape(str(file.parent)), pattern))
            for file in files
            for pattern in _OTHER_WEIGHTS
            if file.match(pattern)
        }
        if others:
            draft.artifact["exclude"] = sorted(others)
    return draft


def _compiled(limits: CompiledLimits, options: InitOptions) -> Draft:
    draft = _vllm(options.accelerator or f"{limits.sdk}-npu")
    draft.cards = limits.cards
    fixed: Json = {"maxModelLen": limits.max_model_len, "maxSequences": limits.max_sequences}
    draft.llm = {field: value for field, value in fixed.items() if value}
    draft.remarks.append(
        f"The number of cards and the limits are compiled in, as {limits.file} says. To change"
        " them, compile the model again."
    )
    if limits.product:
        draft.remarks.append(
            f"It is compiled for {limits.product}. Among other cards, set accelerator.product."
        )
    return draft


def _llama_cpp(options: InitOptions) -> Draft:
    draft = Draft(options.accelerator or "cpu", {"name": "llama-cpp"}, is_engine=True)
    draft.remarks.append(
        "llm.maxModelLen bounds the tokens of one conversation, and llm.maxSequences how many are"
        " answered at a time. The memory that it needs grows with both."
    )
    return draft


def _gguf_folder(folder: Path, contents: Contents, options: InitOptions) -> Draft:
    for names in contents.gguf_models, contents.gguf_projectors:
        if len(names) > 1:
            more = " and perhaps more" if len(names) == MAX_LISTED else ""
            example = path_word(folder / contents.gguf_models[0])
            raise Failure(
                Reason.INVALID_ARTIFACT,
                f"the folder holds {', '.join(names)}{more}, and llama.cpp serves one. Name the"
                f" model's file, as in `npuserve init {example}`",
            )
    return _llama_cpp(options)


def _named_gguf(file: Path, options: InitOptions) -> Draft:
    parts = gguf_parts(file)
    # A fault in the file's neighbours is none of its own.
    with tempfile.TemporaryDirectory() as alone:
        for part in parts:
            Path(alone, part.name).symlink_to(part.absolute())
        contents = read_contents(Path(alone))
    if not contents.gguf_models:
        problem = contents.problem or f"{file.name} is no language model's own GGUF file"
        raise Failure(Reason.INVALID_ARTIFACT, problem)
    draft = _llama_cpp(options)
    # A folder at --uri may hold more than the one here.
    if options.uri or any(is_gguf(each) and each not in parts for each in file.parent.iterdir()):
        draft.artifact["include"] = [GGUF_PART.sub("-?????-of-?????", glob.escape(file.name))]
    return draft
