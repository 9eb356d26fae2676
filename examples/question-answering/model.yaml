apiVersion: npuserve.io/v1alpha1
kind: InferenceModel
metadata:
  name: question-answering
spec:
  artifact:
    uri: s3://models/question-answering/
    secretRef: {name: s3-credentials}
  accelerator:
    type: simulated-npu
  runtime:
    handler: pipeline:QuestionAnswering
  batching:
    maxDelay: 5ms
    timeout: 2m
