# Serves /exports/models/classifier/ from the claim in volume.yaml.
apiVersion: npuserve.io/v1alpha1
kind: InferenceModel
metadata:
  name: classifier
spec:
  artifact:
    uri: pvc://models/classifier/
  pod:
    securityContext:
      supplementalGroups: [2000]  # A group that may read the export.
  batching:
    timeout: 30s
