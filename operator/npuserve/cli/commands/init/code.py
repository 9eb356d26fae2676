"""Finds a handler or an application in an artifact's Python, by reading it."""

import ast
import sys
from collections.abc import Iterator
from pathlib import Path

# What a handler may import from the built-in runtime's image.
_IN_THE_IMAGE = {
    *("npuserve_runtime", "numpy", "PIL", "onnx", "onnxruntime", "orjson", "tritonclient", "grpc"),
    *("google", "yaml", "boto3", "botocore", "huggingface_hub", "pydantic", "urllib3", "aiohttp"),
    *("ml_dtypes", "prometheus_client", "typing_extensions", "packaging"),
}


class PythonModules:
    """Each list holds `module:name`, the likeliest first."""

    def __init__(self, folders: list[Path]) -> None:
        self.handlers: list[str] = []
        self.ray_applications: list[str] = []
        self.bentoml_services: list[str] = []
        # Those handlers that stand in for a model file.
        self.predictors: set[str] = set()
        # Those that say nothing of their tensors.
        self.without_inputs: set[str] = set()
        self.pipelines: set[str] = set()
        # By handler, the folder that holds its module.
        self.folders: dict[str, Path] = {}
        self._imported: dict[Path, set[str]] = {}
        self.has_aiges_wrapper = False
        # For each of BentoML's batchable methods, the names of its settings.
        self.batchable_methods: list[set[str | None]] = []
        # Why each module that is not Python 3 was passed over.
        self.unreadable: list[str] = []
        for folder in dict.fromkeys(folder.resolve() for folder in folders):
            for file in _modules(folder):
                self._read(file)

    def packages_not_in_image(self, handler: str) -> list[str]:
        """Those that its module imports, by itself or through the modules beside it."""
        folder = self.folders[handler]
        names: set[str] = set()
        pending = [handler.partition(":")[0]]
        while pending:
            new = self._imported.get(folder / f"{pending.pop()}.py", set()) - names
            names |= new
            pending += new
        own = {entry.name.partition(".")[0] for entry in folder.iterdir()}
        return sorted(names - own - _IN_THE_IMAGE - sys.stdlib_module_names)

    def _read(self, file: Path) -> None:
        try:
            tree = ast.parse(file.read_bytes(), file.name)
        except (SyntaxError, ValueError) as error:
            self.unreadable.append(f"{file.name} is not valid Python: {error}.")
            return
        # The parser raises the latter when its own stack is full.
        except (RecursionError, MemoryError):
            self.unreadable.append(f"{file.name} is nested too deeply to be read.")
            return
        imported = self._imported[file] = set(_imports(tree))
        self.has_aiges_wrapper |= file.name == "wrapper.py" and "aiges" in imported
        # Later definitions are built from earlier ones, so the last is the entry point.
        for node in reversed(tree.body):
            match node:
                case ast.ClassDef():
                    self._read_class(node, file, imported)
                case ast.Assign([ast.Name(name), *_]) | ast.AnnAssign(ast.Name(name)):
                    is_bound = isinstance(node.value, ast.Call) and _last_name(node.value) == "bind"
                    if is_bound and "ray" in imported:
                        self.ray_applications.append(f"{file.stem}:{name}")

    def _read_class(self, node: ast.ClassDef, file: Path, imported: set[str]) -> None:
        name = f"{file.stem}:{node.name}"
        decorators = {_last_name(each) for each in node.decorator_list}
        methods = {each.name for each in node.body if isinstance(each, ast.FunctionDef)}
        bases = set(map(_last_name, node.bases))
        if "bentoml" in imported and "service" in decorators:
            self.bentoml_services.append(name)
            self.batchable_methods += _batchable_methods(node)
        elif bases & {"Handler", "Pipeline"} and "npuserve_runtime" in imported:
            self.handlers.append(name)
            self.folders.setdefault(name, file.parent)
            if len(bases) == 1 and "inputs" not in set(_assigned(node)):
                self.without_inputs.add(name)
            if "Pipeline" in bases:
                self.pipelines.add(name)
            if "predict" in methods or "Pipeline" in bases:
                self.predictors.add(name)


def _modules(folder: Path) -> list[Path]:
    files = (f for f in folder.glob("*.py") if f.stem.isidentifier() and f.is_file())
    return sorted(files, key=lambda file: (file.stem not in ("handler", "service", "app"), file))


def _imports(tree: ast.Module) -> Iterator[str]:
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name.partition(".")[0] for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.module:
            yield node.module.partition(".")[0]


def _batchable_methods(service: ast.ClassDef) -> Iterator[set[str | None]]:
    for call in (node for node in ast.walk(service) if isinstance(node, ast.Call)):
        settings = {each.arg: each.value for each in call.keywords}
        match settings.get("batchable"):
            case ast.Constant(True):
                yield set(settings)


def _assigned(tree: ast.AST) -> Iterator[str]:
    for node in ast.walk(tree):
        match node:
            case ast.Name(name, ast.Store()) | ast.Attribute(_, name, ast.Store()):
                yield name
            case ast.FunctionDef(name):
                yield name  # A property.


def _last_name(node: ast.expr) -> str:
    """`service`, of `bentoml.service(...)`."""
    match node.func if isinstance(node, ast.Call) else node:
        case ast.Name(name) | ast.Attribute(_, name):
            return name
    return ""
