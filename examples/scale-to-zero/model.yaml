# Holds no card while nobody calls it, and up to four in a burst. After 30 idle seconds, it
# gives its card to any model that needs one.
apiVersion: npuserve.io/v1alpha1
kind: InferenceModel
metadata:
  name: scale-to-zero
spec:
  artifact:
    uri: s3://models/resnet50/
    secretRef: {name: s3-credentials}
  accelerator:
    type: simulated-npu
  autoscaling:
    minReplicas: 0
    maxReplicas: 4
    targetConcurrency: 16
    idleAfter: 5m
    yieldAfter: 30s
  batching:
    timeout: 30s
