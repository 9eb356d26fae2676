# OpenVINO compiles an ONNX model for the NPU as the pod starts, once for each bucket.
#   npuserve push model.onnx s3://models/classifier/
apiVersion: npuserve.io/v1alpha1
kind: InferenceModel
metadata:
  name: classifier
spec:
  artifact:
    uri: s3://models/classifier/
    secretRef: {name: s3-credentials}
  accelerator:
    type: intel-npu
  batching:
    buckets: [1, 4]
    timeout: 30s
