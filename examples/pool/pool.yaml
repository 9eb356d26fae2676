# One card for many small models. It keeps the twenty that were used last, and loads any other on
# its next request.
apiVersion: npuserve.io/v1alpha1
kind: ModelPool
metadata:
  name: small-models
spec:
  accelerator:
    type: simulated-npu
  capacity:
    models: 20
  credentials:
    secretRef: {name: s3-credentials}
