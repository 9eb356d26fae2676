"""calls.py URL sends FP16 through MLServer's codec, and prints the request and the answer."""

import json
import sys
from urllib.request import urlopen

import numpy as np
from mlserver.codecs import NumpyCodec
from mlserver.types import InferenceRequest, InferenceResponse, RequestOutput

tensor = NumpyCodec.encode_input("x", np.array([[0.1, -1.25], [3, 1000]], np.float16))
request = InferenceRequest(inputs=[tensor], outputs=[RequestOutput(name="y")])
sent = request.model_dump(exclude_unset=False, exclude_none=False)
with urlopen(sys.argv[1], json.dumps(sent).encode(), timeout=60) as response:
    answer = InferenceResponse.model_validate_json(response.read())
array = NumpyCodec.decode_output(answer.outputs[0])
print(json.dumps({"sent": sent, "dtype": array.dtype.name, "rows": array.tolist()}))
