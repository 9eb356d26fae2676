# npuserve push examples/bundled-packages/artifact s3://models/sharpness/ \
#   --requirements examples/bundled-packages/requirements.txt
# curl --data-binary @photo.jpg http://sharpness:8000/
apiVersion: npuserve.io/v1alpha1
kind: InferenceModel
metadata:
  name: sharpness
spec:
  artifact:
    uri: s3://models/sharpness/
    secretRef: {name: s3-credentials}
  runtime:
    handler: handler:Sharpness
  batching:
    timeout: 30s
