"""Three servers for each framework: the framework used directly, the same code under npuserve's
framework adapter, and a bare ONNX file under the adapter.
"""

import json
import shutil
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path

from benchmarks.server.calls import JSON_HEADERS, Call
from npuserve_runtime.contract import layout
from tests.support import tiny_models
from tests.support.frameworks import Sandbox, adapter, framework_python, sandbox, triton

_APPLICATIONS = Path(__file__).parent / "applications"
_BATCHING = {"maxBatchSize": 32, "maxDelay": "1ms"}
_PLAIN = {"modelName": "affine", "batching": _BATCHING}
_ROW = [1.0, 2.0, 3.0, 4.0]
EXPECTED = [3.0, 5.0, 7.0, 9.0]
_TENSOR = {"name": "x", "datatype": "FP32", "shape": [1, 4], "data": [_ROW]}
_INFER = Call(
    "/v2/models/affine/infer",
    json.dumps({"inputs": [_TENSOR]}).encode(),
    lambda reply: json.loads(reply)["outputs"][0]["data"],
    JSON_HEADERS,
)
_PREDICT = Call(
    "/predict", json.dumps({"x": [_ROW]}).encode(), lambda reply: json.loads(reply)[0], JSON_HEADERS
)


@dataclass(frozen=True)
class Server:
    name: str
    sandbox: AbstractContextManager[Sandbox]
    call: Call
    readiness: tuple[str, int] = ("/ready", layout.METRICS_PORT)


def ray_serve(folder: Path) -> list[Server]:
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
        Server("`serve run`", direct, _INFER, ("/-/healthz", layout.HTTP_PORT)),
        Server("npuserve, the same application", adapter("ray-serve", own, application), _INFER),
        Server("npuserve, a bare ONNX file", adapter("ray-serve", plain, _PLAIN), _INFER),
    ]


def bentoml(folder: Path) -> list[Server]:
    own, plain = _artifacts(folder)
    command = framework_python("bentoml").with_name("bentoml")
    direct = sandbox(
        [command, "serve", "bentoml_app:Affine", f"--working-dir={own}", "--port=8000"], {}
    )
    application = {"runtime": {"application": "bentoml_app:Affine"}, "batching": _BATCHING}
    return [
        Server("`bentoml serve`", direct, _PREDICT, ("/readyz", layout.HTTP_PORT)),
        Server("npuserve, the same service", adapter("bentoml", own, application), _PREDICT),
        Server("npuserve, a bare ONNX file", adapter("bentoml", plain, _PLAIN), _INFER),
    ]


def triton_server(folder: Path) -> list[Server]:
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
        Server("`tritonserver`", direct, _INFER, readiness),
        Server("npuserve, the same repository", triton(repository, _PLAIN), _INFER, readiness),
        Server("npuserve, a bare ONNX file", triton(plain, _PLAIN), _INFER, readiness),
    ]


FRAMEWORKS = {"Ray Serve": ray_serve, "BentoML": bentoml, "Triton": triton_server}


def _artifacts(folder: Path) -> tuple[Path, Path]:
    own, plain = folder / "own", folder / "plain"
    tiny_models.affine(plain / "model.onnx")
    shutil.copytree(_APPLICATIONS, own, ignore=shutil.ignore_patterns("config.pbtxt"))
    shutil.copy(plain / "model.onnx", own)
    return own, plain
