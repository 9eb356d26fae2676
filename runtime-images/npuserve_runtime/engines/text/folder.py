"""What a Hub-style folder says of its encoder, read as sentence-transformers would read it."""

import json
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from npuserve_runtime.contract.failure import Failure, Reason
from npuserve_runtime.models.selection import file_inside, listed
from npuserve_runtime.top_folder import folder_with, is_noise

_T = TypeVar("_T")

TOKENIZER, MODULES = "tokenizer.json", "modules.json"
# Past this, a limit on tokens is transformers' way to say that there is none.
_NO_LIMIT = 10**9
# These count their positions on from the padding's id.
_OFFSET_POSITIONS = ("roberta", "xlm-roberta", "camembert", "mpnet", "longformer")


class Settings:
    """One JSON object, which is empty if its file is missing. A null counts as left out."""

    def __init__(self, name: str, fields: object) -> None:
        if not isinstance(fields, dict):
            raise Failure(Reason.INVALID_CONFIG, f"{name} must hold a JSON object")
        self.name = name
        self.fields: Mapping[str, Any] = fields

    def get(self, key: str, kind: type[_T]) -> _T | None:
        value = self.fields.get(key)
        if value is not None and type(value) is not kind:
            raise self.invalid(key, f"it must be of the type {kind.__name__}")
        return value

    def count(self, key: str) -> int | None:
        value = self.fields.get(key)
        if value in (None, -1) or (isinstance(value, int | float) and value > _NO_LIMIT):
            return None
        if type(value) is not int or value < 1:
            raise self.invalid(key, "it must be a whole number above 0")
        return value

    def within(self, key: str) -> "Settings":
        return Settings(self.name, self.get(key, dict) or {})

    def require(self, key: str, allowed: Collection[object]) -> None:
        if self.fields.get(key) not in (None, {}, *allowed):
            raise self.unsupported(key)

    def invalid(self, key: str, why: str) -> Failure:
        return Failure(Reason.INVALID_CONFIG, f"{self._quoted(key)}, but {why}")

    def unsupported(self, key: str) -> Failure:
        return unsupported(self._quoted(key))

    def _quoted(self, key: str) -> str:
        return f"{self.name} has {key}: {json.dumps(self.fields.get(key)):.100}"


def unsupported(what: str, advice: str = "Use a runtime.handler in its place") -> Failure:
    return Failure(Reason.UNSUPPORTED_CONFIG, f"{what}, which runtime.task cannot honour. {advice}")


@dataclass(frozen=True)
class Module:
    """An entry of modules.json. `kind` is the class's name, or its full name if it is foreign."""

    kind: str
    path: str


class Folder:
    def __init__(self, artifact: Path) -> None:
        self._root = folder_with(artifact, MODULES, TOKENIZER)
        if not any((self._root / name).is_file() for name in (MODULES, TOKENIZER)):
            inner = self._inner_tokenizer().parent
            self._root = inner if (inner / MODULES).is_file() else self._root
        self.modules = self._read_modules()
        first = self.modules[0].path if self.modules else ""
        found = self._root / first / TOKENIZER
        self.tokenizer_file = found if found.is_file() else self._inner_tokenizer()
        beside = self.tokenizer_file.parent.relative_to(self._root)
        self.model = self._read_first("config.json", beside, first)
        self.tokenizer = self._read_first("tokenizer_config.json", beside, first)
        self.transformer = self._read_first("sentence_bert_config.json", first, beside)
        self.library = self._read_first("config_sentence_transformers.json", "", beside)
        self.transformer.require(
            "transformer_task", ("feature-extraction", "sequence-classification")
        )
        for key in "processing_kwargs", "tokenizer_args", "query_length", "document_length":
            self.transformer.require(key, ())

    def read(self, path: Path) -> Settings:
        file = self._root / path
        return Settings(str(path), _read_json(file, path) if file.is_file() else {})

    @property
    def first_position(self) -> int:
        if self.model.get("model_type", str) not in _OFFSET_POSITIONS:
            return 0
        pad_id = self.model.get("pad_token_id", int)
        return 2 if pad_id is None else pad_id + 1

    @property
    def max_tokens(self) -> int | None:
        stated = self.transformer.count("max_seq_length") or self.tokenizer.count(
            "model_max_length"
        )
        positions = self.model.count("max_position_embeddings")
        limits = stated, positions and positions - self.first_position
        return min(filter(None, limits), default=None)

    @property
    def prompt(self) -> str:
        """What goes before every text."""
        if (name := self.library.get("default_prompt_name", str)) is None:
            return ""
        if (prompt := self.library.within("prompts").get(name, str)) is None:
            raise self.library.invalid("default_prompt_name", "prompts has no such entry")
        return prompt

    def _read_first(self, name: str, *folders: Path | str) -> Settings:
        paths = [Path(folder, name) for folder in folders]
        return self.read(next((each for each in paths if (self._root / each).is_file()), paths[0]))

    def _inner_tokenizer(self) -> Path:
        """An exporter may have put it beside the model."""
        files = self._root.glob(f"*/{TOKENIZER}")
        found = sorted(file for file in files if file.is_file() and not is_noise(file.parent))
        if not found:
            raise Failure(
                Reason.MODEL_LOAD_FAILED,
                f"runtime.task needs {TOKENIZER}, and the artifact has none. Name the model's whole"
                " folder in artifact.uri, and let artifact.include match *.json",
            )
        if len(found) > 1:
            raise Failure(
                Reason.UNSUPPORTED_CONFIG,
                f"the artifact holds several tokenizers: {listed(found, self._root)}. Name the"
                " model's own folder in artifact.uri, or fetch only one with artifact.include",
            )
        return found[0]

    def _read_modules(self) -> list[Module] | None:
        if not (self._root / MODULES).is_file():
            return None
        entries = _read_json(self._root / MODULES, Path(MODULES))
        if not (isinstance(entries, list) and entries):
            raise Failure(Reason.INVALID_CONFIG, f"{MODULES} must hold a list of modules")
        modules = []
        for entry in (Settings(f"each entry of {MODULES}", each) for each in entries):
            kind, path = entry.get("type", str) or "", entry.get("path", str) or ""
            if kind.startswith("sentence_transformers."):
                kind = kind.rpartition(".")[2]
            # Only a module with settings need have a folder.
            if kind == "Pooling":
                file_inside(self._root, str(Path(path, "config.json")), f"{MODULES}'s pooling")
            modules.append(Module(kind, path))
        if modules[0].kind != "Transformer":
            raise unsupported(f"{MODULES} begins with the module {modules[0].kind!r}")
        file_inside(self._root, modules[0].path, f"{MODULES}'s transformer")
        return modules


def read_text(file: Path, name: Path) -> str:
    """In whichever encoding JSON allows, with or without a byte order mark."""
    data = file.read_bytes()
    try:
        return data.decode(json.detect_encoding(data))
    except UnicodeDecodeError as error:
        raise Failure(Reason.INVALID_CONFIG, f"{name} is not UTF-8 text: {error}") from None


def _read_json(file: Path, name: Path) -> object:
    try:
        return json.loads(read_text(file, name))
    except (ValueError, RecursionError) as error:
        raise Failure(Reason.INVALID_CONFIG, f"{name} is not valid JSON: {error}") from None
