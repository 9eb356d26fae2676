# A repository made for Triton's Poplar backend, served by the built-in runtime.
# Put executable.popef in repository/bertsquad-12/1/, then:
#   npuserve push examples/graphcore/repository s3://models/bertsquad/
apiVersion: npuserve.io/v1alpha1
kind: InferenceModel
metadata:
  name: bertsquad-12
spec:
  artifact:
    uri: s3://models/bertsquad/
    secretRef: {name: s3-credentials}
  accelerator:
    type: graphcore-c600
  runtime:
    python: /usr/bin/python3.8  # PopRT's own interpreter.
  batching:
    timeout: 30s
