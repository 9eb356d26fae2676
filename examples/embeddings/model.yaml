apiVersion: npuserve.io/v1alpha1
kind: InferenceModel
metadata:
  name: embedder
spec:
  artifact:
    uri: hf://Xenova/all-MiniLM-L6-v2
    include: ["onnx/model.onnx", "*.json"]
  accelerator:
    type: simulated-npu
  runtime:
    task: Embedding
  batching:
    buckets: [1, 4, 8]
    lengths:
      buckets: [32, 64, 128, 256]
    timeout: 30s
  rollout:
    checks:
      - request: {input: A cup of espresso., dimensions: 2}
        expect: {data: [{embedding: [-0.5507, 0.8347]}]}
