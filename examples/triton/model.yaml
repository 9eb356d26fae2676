# npuserve push examples/triton/artifact s3://models/softmax/
# curl http://softmax:8000/v2/models/softmax/infer \
#   -d '{"inputs": [{"name": "logits", "datatype": "FP32", "shape": [1, 4], "data": [1, 2, 3, 4]}]}'
apiVersion: npuserve.io/v1alpha1
kind: InferenceModel
metadata:
  name: softmax
spec:
  artifact:
    uri: s3://models/softmax/
    secretRef: {name: s3-credentials}
  accelerator:
    type: simulated-npu
  runtime:
    name: triton
    parameters: {temperature: "2"}
  batching:
    maxBatchSize: 4
    maxDelay: 5ms
    timeout: 30s
