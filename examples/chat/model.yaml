apiVersion: npuserve.io/v1alpha1
kind: InferenceModel
metadata:
  name: chat
spec:
  artifact:
    uri: s3://models/chat/
    secretRef: {name: s3-credentials}
  accelerator:
    type: cpu
  runtime:
    name: llama-cpp
  llm:
    maxModelLen: 2048
    maxSequences: 4
  rollout:
    checks:
      - name: capital
        request:
          messages: [{role: user, content: "What is the capital of France?"}]
          max_tokens: 16
          temperature: 0
        expectText: Paris
