# ResNet-50 as Hexagon binaries, on Qualcomm's emulator. README.md has the commands.
apiVersion: npuserve.io/v1alpha1
kind: InferenceModel
metadata:
  name: hexagon
spec:
  artifact:
    uri: s3://models/hexagon/
    secretRef: {name: s3-credentials}
  # The emulator needs no card. For a real NPU, add `accelerator` and remove `emulate`.
  runtime:
    image: registry.example.com/ml/builtin-qnn:1
    handler: handler:Classifier
    parameters:
      provider: QNNExecutionProvider
      emulate: "true"
      # On a busy machine, the emulator may take a minute for one batch.
      hang_timeout: 5m
  # The buckets are those that the artifact has files for.
  batching:
    maxDelay: 5ms
    timeout: 10m
