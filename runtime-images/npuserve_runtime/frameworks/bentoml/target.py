"""Finds out what the artifact holds for BentoML, and checks it before any worker starts."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from _bentoml_impl.loader import load
from _bentoml_sdk import Service
from bentoml._internal.utils.args import set_arguments

import bentoml
from npuserve_runtime.backends.user_code import holds_bento
from npuserve_runtime.contract.config import DeclaredBatching, ServingConfig
from npuserve_runtime.contract.failure import Failure, Reason
from npuserve_runtime.frameworks.faults import check_bundle, running_user_code
from npuserve_runtime.top_folder import code_folder, top_folders

_PLAIN_ARTIFACT_SERVICE = "npuserve_runtime.frameworks.bentoml.artifact:Artifact"
MODEL_DIR_VARIABLE = "_NPUSERVE_MODEL_DIR"


@dataclass(frozen=True)
class Target:
    # As `bentoml serve` takes it.
    identifier: str
    working_dir: Path
    path_prefix: str

    @property
    def is_plain_artifact(self) -> bool:
        return self.identifier == _PLAIN_ARTIFACT_SERVICE


def load_target(model_dir: Path, config: ServingConfig) -> Target:
    folder = code_folder(model_dir, config.application)
    if not config.application:
        folder = next(filter(holds_bento, top_folders(model_dir)), model_dir)
    identifier = config.application or _built_bento(folder)
    if identifier is None:
        os.environ[MODEL_DIR_VARIABLE] = str(model_dir)
        # Not the artifact, whose modules BentoML would put ahead of the installed ones.
        return Target(_PLAIN_ARTIFACT_SERVICE, Path.home(), "")
    check_bundle(model_dir)
    with running_user_code(f"Cannot import {config.application or 'the Bento'}"):
        set_arguments(_own_parameters(config))
        service = load(identifier, str(folder))
    _check(service, config)
    prefix = (getattr(service, "path_prefix", None) or "").strip("/")
    return Target(identifier, folder, f"/{prefix}" if prefix else "")


def _own_parameters(config: ServingConfig) -> dict[str, str]:
    """The class's defaults are for its backend, which a service does not use."""
    return {k: v for k, v in config.parameters.items() if k not in config.class_parameters}


def _built_bento(model_dir: Path) -> str | None:
    if (model_dir / "bento.yaml").is_file():
        return "."
    match sorted(model_dir.glob("*.bento")):
        case []:
            return None
        case [archive]:
            with running_user_code(f"Cannot unpack {archive.name}"):
                return str(bentoml.import_bento(str(archive)).tag)
        case archives:
            names = ", ".join(archive.name for archive in archives)
            raise Failure(
                Reason.INVALID_ARTIFACT,
                f"The artifact holds several Bentos ({names}). Point artifact.uri at one.",
            )


def _check(service: Any, config: ServingConfig) -> None:
    if not isinstance(service, Service):
        raise Failure(
            Reason.APPLICATION_FAILED,
            "The application is not a class decorated with @bentoml.service. A service built on "
            "Runnable and Runner must be ported: see docs/bentoml.md.",
        )
    # The operator refuses these beside runtime.application, but cannot see into an artifact.
    fields = {
        "runtime.handler": config.handler,
        "runtime.backend": config.backend,
        "runtime.python": config.python,
        # BentoML loads a built Bento with the arguments of its build.
        "runtime.parameters": service.bento and _own_parameters(config),
        "runtime.maxRequestBytes": config.declares_max_request_bytes,
        "inputs": config.inputs,
        "outputs": config.outputs,
        "batching.buckets": config.batching.buckets,
        "batching.lengths": config.batching.lengths,
    }
    if refused := [f"spec.{field}" for field, value in fields.items() if value]:
        raise Failure(
            Reason.UNSUPPORTED_FIELD,
            f"A Bento's own code cannot honour {', '.join(refused)}. Remove that.",
        )
    methods = [method for each in service.all_services().values() for method in each.apis.values()]
    asks_nothing = config.batching in (DeclaredBatching(), DeclaredBatching(enabled=False))
    if not asks_nothing and not any(m.batchable for m in methods):
        declared = [name for name, value in vars(config.batching).items() if value is not None]
        raise Failure(
            Reason.UNSUPPORTED_FIELD,
            f"{service.name} has no batchable method, so it cannot honour "
            f"{', '.join(map(_field_path, declared))}. Remove that, or mark a method with "
            "@bentoml.api(batchable=True).",
        )


def _field_path(attribute: str) -> str:
    first, *rest = attribute.split("_")
    return f"spec.batching.{first}{''.join(map(str.title, rest))}"
