"""Three servers for each framework: used directly, with the same code under our wrapper, and with
no code at all.
"""

import shutil
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from npuserve_runtime.contract import layout
from tests.support import tiny_models
from tests.support.frameworks import Sandbox, framework_python, sandbox, triton, wrapper

_APPLICATIONS = Path(__file__).parent / "applications"
_BATCHING = {"maxBatchSize": 32, "maxDelay": "1ms"}
_PLAIN = {"modelName": "affine", "batching": _BATCHING}
_ROW = [1.0, 2.0, 3.0, 4.0]
EXPECTED = [3.0, 5.0, 7.0, 9.0]


@dataclass(frozen=True)
class Call:
    path: str
    body: object
    read_row: Callable[[Any], list[float]]


_INFER = Call(
    "/v2/models/affine/infer",
    {"inputs": [{"name": "x", "datatype": "FP32", "shape": [1, 4], "data": [_ROW]}]},
    lambda reply: reply["outputs"][0]["data"],
)
_PREDICT = Call("/predict", {"x": [_ROW]}, lambda reply: reply[0])


@dataclass(frozen=True)
class Contender:
    name: str
    server: AbstractContextManager[Sandbox]
    call: Call
    readiness: tuple[str, int] = ("/ready", layout.METRICS_PORT)


def ray_serve(folder: Path) -> list[Contender]:
    own, plain = _artifacts(folder)
    tuned = {
        "RAY_SERVE_THROUGHPUT_OPTIMIZED": "1",
        "RAY_SERVE_ENABLE_HA_PROXY": "1",
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    }
    serve = framework_python("ray-serve").with_name("serve")
    direct = sandbox(["env", f"--chdir={own}", serve, "run", "ray_app:app"], tuned)
    application = {"runtime": {"application": "ray_app:app"}}
    return [
        Contender("`serve run`", direct, _INFER, ("/-/healthz", layout.HTTP_PORT)),
        Contender("the same application", wrapper("ray-serve", own, application), _INFER),
        Contender("a bare ONNX file", wrapper("ray-serve", plain, _PLAIN), _INFER),
    ]


def bentoml(folder: Path) -> list[Contender]:
    own, plain = _artifacts(folder)
    command = framework_python("bentoml").with_name("bentoml")
    direct = sandbox(
        [command, "serve", "bentoml_app:Affine", f"--working-dir={own}", "--port=8000"], {}
    )
    application = {"runtime": {"application": "bentoml_app:Affine"}, "batching": _BATCHING}
    return [
        Contender("`bentoml serve`", direct, _PREDICT, ("/readyz", layout.HTTP_PORT)),
        Contender("the same service", wrapper("bentoml", own, application), _PREDICT),
        Contender("a bare ONNX file", wrapper("bentoml", plain, _PLAIN), _INFER),
    ]


def triton_server(folder: Path) -> list[Contender]:
    _, plain = _artifacts(folder)
    repository = folder / "repository"
    shutil.copytree(plain, repository / "affine/1")
    shutil.copy(_APPLICATIONS / "triton_app.py", repository / "affine/1/model.py")
    shutil.copy(_APPLICATIONS / "config.pbtxt", repository / "affine")
    # The wheel's binary cannot start without the search paths that this sets. It then execs.
    launch = (framework_python("triton"), "-m", "npuserve_runtime.frameworks.triton.launch")
    direct = sandbox([*launch, f"--model-repository={repository}"], {})
    readiness = ("/v2/health/ready", layout.HTTP_PORT)
    return [
        Contender("`tritonserver`", direct, _INFER, readiness),
        Contender("the same repository", triton(repository, _PLAIN), _INFER, readiness),
        Contender("a bare ONNX file", triton(plain, _PLAIN), _INFER, readiness),
    ]


FRAMEWORKS = {"Ray Serve": ray_serve, "BentoML": bentoml, "Triton": triton_server}


def _artifacts(folder: Path) -> tuple[Path, Path]:
    own, plain = folder / "own", folder / "plain"
    tiny_models.affine(plain / "model.onnx")
    shutil.copytree(_APPLICATIONS, own, ignore=shutil.ignore_patterns("config.pbtxt"))
    shutil.copy(plain / "model.onnx", own)
    return own, plain
