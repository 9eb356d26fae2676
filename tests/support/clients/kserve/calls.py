"""calls.py URL GRPC_ADDRESS DATATYPE prints what each of KServe's clients gets, as JSON."""

import asyncio
import json
import sys

import grpc
import httpx
import numpy as np
from kserve import InferenceGRPCClient, InferenceRESTClient, InferInput, InferRequest, RESTConfig

URL, ADDRESS, DATATYPE = sys.argv[1:]
ROWS = np.array([[0.5, -1.25], [3, 1000]], np.float16 if DATATYPE == "FP16" else np.float32)


def request(**options):
    tensor = InferInput("x", list(ROWS.shape), DATATYPE)
    tensor.set_data_from_numpy(ROWS, **options)
    return InferRequest("m", [tensor])


async def outcome(call):
    try:
        result = await call
    except httpx.HTTPStatusError as error:
        return error.response.status_code
    except grpc.RpcError as error:
        return error.code().name
    if hasattr(result, "outputs"):
        array = result.outputs[0].as_numpy()
        return [array.dtype.name, array.tolist()]
    return result


async def main():
    async with (
        InferenceRESTClient() as v1,
        InferenceRESTClient(RESTConfig(protocol="v2")) as v2,
        InferenceGRPCClient(ADDRESS) as rpc,
    ):
        calls = {
            "v1 live": v1.is_server_live(URL),
            "v1 model ready": v1.is_model_ready(URL, "m"),
            "v1 infer": v1.infer(URL, {"instances": ROWS.tolist()}, "m"),
            "v2 live": v2.is_server_live(URL),
            "v2 ready": v2.is_server_ready(URL),
            "v2 model ready": v2.is_model_ready(URL, "m"),
            "v2 other model ready": v2.is_model_ready(URL, "other"),
            "v2 infer": v2.infer(URL, request(), "m"),
            "grpc live": rpc.is_server_live(),
            "grpc ready": rpc.is_server_ready(),
            "grpc model ready": rpc.is_model_ready("m"),
            "grpc infer": rpc.infer(request()),
        }
        if DATATYPE != "FP16":  # The client sends FP16 only as bytes.
            calls["v2 infer lists"] = v2.infer(URL, request(binary_data=False), "m")
            calls["grpc infer lists"] = rpc.infer(request(binary_data=False))
        print(json.dumps({name: await outcome(call) for name, call in calls.items()}))


asyncio.run(main())
