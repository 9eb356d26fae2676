import json

from npuserve_runtime import Request
from npuserve_runtime.batching.request import RequestContext
from npuserve_runtime.contract.config import ServingConfig
from npuserve_runtime.engines.tensor import TensorEngine
from tests.support import tiny_models
from tests.support.loading import write_handler

HANDLER = """
class H(Handler):
    def preprocess(self, request): return [[value] * 4 for value in request.json()]
    def postprocess(self, outputs, request): return outputs["y"][:, 0].tolist()
"""


async def test_a_handlers_rows_are_split_and_reach_postprocess_whole(load, tmp_path):
    tiny_models.affine(tmp_path / "model.onnx", batch=4)
    write_handler(tmp_path, HANDLER)
    model = TensorEngine(load(tmp_path, runtime={"handler": "handler:H"}), ServingConfig())
    request = Request(json.dumps(list(range(10))).encode())
    reply = await model.routes[0].endpoint(request, RequestContext())
    await model.close()
    assert json.loads(reply.body) == [2 * value + 1 for value in range(10)]
    assert {rows: t.count for rows, t in model.statistics.batches.items()} == {4: 2, 2: 1}
