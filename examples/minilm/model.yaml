apiVersion: npuserve.io/v1alpha1
kind: InferenceModel
metadata:
  name: minilm
spec:
  artifact:
    uri: s3://models/minilm/
    secretRef: {name: s3-credentials}
  accelerator:
    type: simulated-npu
  runtime:
    handler: handler:Embedder
  batching:
    buckets: [1, 4, 8]
    lengths:
      buckets: [32, 64, 128]
      outputs: [{name: last_hidden_state}]
    timeout: 30s
