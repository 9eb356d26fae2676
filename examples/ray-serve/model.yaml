# npuserve push examples/ray-serve/artifact s3://models/sentiment/
# curl -d 'good and fast' http://sentiment:8000/
apiVersion: npuserve.io/v1alpha1
kind: InferenceModel
metadata:
  name: sentiment
spec:
  artifact:
    uri: s3://models/sentiment/
    secretRef: {name: s3-credentials}
  accelerator:
    type: simulated-npu
  runtime:
    name: ray-serve
    application: sentiment:app
  batching:
    timeout: 30s
