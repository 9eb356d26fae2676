# A program compiled for 4 of a Cloud AI 100's 16 cores, so four copies fill the device.
# Its tensors and its batch size are read from the program.
#   npuserve push programqpc.bin s3://models/encoder-qaic/
apiVersion: npuserve.io/v1alpha1
kind: InferenceModel
metadata:
  name: encoder
spec:
  artifact:
    uri: s3://models/encoder-qaic/
    secretRef: {name: s3-credentials}
  accelerator:
    type: qualcomm-ai100
  runtime:
    python: /usr/bin/python3  # The SDK's own interpreter.
    parameters: {num_activations: "4"}
  batching:
    timeout: 30s
