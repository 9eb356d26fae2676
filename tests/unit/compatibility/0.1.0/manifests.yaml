apiVersion: npuserve.io/v1alpha1
kind: InferenceModel
metadata:
  name: colours
spec:
  artifact:
    uri: s3://models/colours/
    secretRef:
      name: s3-credentials
  accelerator:
    type: simulated-npu
  runtime:
    name: bentoml
    application: service:Colours
  batching:
    maxBatchSize: 4
    maxDelay: 2s
    timeout: 30s
---
apiVersion: npuserve.io/v1alpha1
kind: InferenceModel
metadata:
  name: sharpness
spec:
  artifact:
    uri: s3://models/sharpness/
    secretRef:
      name: s3-credentials
  runtime:
    handler: handler:Sharpness
---
apiVersion: npuserve.io/v1alpha1
kind: InferenceModel
metadata:
  name: compute-graph
spec:
  artifact:
    uri: s3://models/compute-graph/
    secretRef:
      name: s3-credentials
  runtime:
    name: custom
    image: npuserve/builtin:latest
    command:
    - sh
    - -ec
    - "cd \"$NPUSERVE_MODEL_DIR\"\ntest -f cg_descriptor.json\n{\n  echo \"module:\
      \ $NR1_ADDRESS\"\n  echo \"source: $NPUSERVE_ARTIFACT_URI\"\n  echo \"digest:\
      \ $NPUSERVE_ARTIFACT_DIGEST\"\n  echo \"batch: $NPUSERVE_MAX_BATCH_SIZE rows\
      \ within $NPUSERVE_MAX_DELAY_SECONDS s\"\n  find . -type f | sort\n} > \"$HOME/provisioned.txt\"\
      \n\n# The pod must stay up, and is ready once this file is served.\npython3\
      \ -m http.server 9000 --directory \"$HOME\" &\ntrap 'kill $!' TERM\nwait\n"
    ports:
      http: 9000
    readinessPath: /provisioned.txt
  batching:
    maxBatchSize: 5
    maxDelay: 2ms
  pod:
    env:
    - name: NR1_ADDRESS
      value: nr1.example.com
---
apiVersion: npuserve.io/v1alpha1
kind: InferenceModel
metadata:
  name: digits
spec:
  artifact:
    uri: s3://models/digits/
    secretRef:
      name: s3-credentials
  runtime:
    backend: aiges
    image: registry.example.com/npuserve/builtin-aiges:0.1.0
---
apiVersion: npuserve.io/v1alpha1
kind: InferenceModel
metadata:
  name: bertsquad-12
spec:
  artifact:
    uri: s3://models/bertsquad/
    secretRef:
      name: s3-credentials
  accelerator:
    type: graphcore-c600
  runtime:
    python: /usr/bin/python3.8
---
apiVersion: npuserve.io/v1alpha1
kind: InferenceModel
metadata:
  name: classifier
spec:
  artifact:
    uri: s3://models/classifier/
    secretRef:
      name: s3-credentials
  accelerator:
    type: intel-npu
  batching:
    buckets:
    - 1
    - 4
---
apiVersion: npuserve.io/v1alpha1
kind: InferenceModel
metadata:
  name: classifier
spec:
  artifact:
    uri: pvc://models/classifier/
  pod:
    securityContext:
      supplementalGroups:
      - 2000
---
apiVersion: npuserve.io/v1alpha1
kind: InferenceModel
metadata:
  name: encoder
spec:
  artifact:
    uri: s3://models/encoder-qaic/
    secretRef:
      name: s3-credentials
  accelerator:
    type: qualcomm-ai100
  runtime:
    python: /usr/bin/python3
    parameters:
      num_activations: '4'
---
apiVersion: npuserve.io/v1alpha1
kind: InferenceModel
metadata:
  name: question-answering
spec:
  artifact:
    uri: s3://models/question-answering/
    secretRef:
      name: s3-credentials
  accelerator:
    type: simulated-npu
  runtime:
    handler: pipeline:QuestionAnswering
  batching:
    maxDelay: 5ms
---
apiVersion: npuserve.io/v1alpha1
kind: InferenceModel
metadata:
  name: sentiment
spec:
  artifact:
    uri: s3://models/sentiment/
    secretRef:
      name: s3-credentials
  accelerator:
    type: simulated-npu
  runtime:
    name: ray-serve
    application: sentiment:app
---
apiVersion: npuserve.io/v1alpha1
kind: InferenceModel
metadata:
  name: resnet50-rbln
spec:
  artifact:
    uri: s3://models/resnet50-rbln/
    secretRef:
      name: s3-credentials
  accelerator:
    type: rbln-atom
    product: RBLN-CA22
  runtime:
    handler: handler:Classifier
  inputs:
  - name: image
    datatype: FP32
    dims:
    - 3
    - 224
    - 224
  outputs:
  - name: scores
    datatype: FP32
    dims:
    - 1000
  batching:
    buckets:
    - 1
    - 2
    - 4
    maxDelay: 5ms
---
apiVersion: npuserve.io/v1alpha1
kind: InferenceModel
metadata:
  name: resnet50
spec:
  artifact:
    uri: s3://models/resnet50/
    secretRef:
      name: s3-credentials
  accelerator:
    type: simulated-npu
  runtime:
    handler: handler:Classifier
  batching:
    buckets:
    - 1
    - 2
    - 4
    maxDelay: 5ms
---
apiVersion: npuserve.io/v1alpha1
kind: InferenceModel
metadata:
  name: scale-to-zero
spec:
  artifact:
    uri: s3://models/resnet50/
    secretRef:
      name: s3-credentials
  accelerator:
    type: simulated-npu
  autoscaling:
    minReplicas: 0
    maxReplicas: 4
    targetConcurrency: 16
    idleAfter: 5m
---
apiVersion: npuserve.io/v1alpha1
kind: InferenceModel
metadata:
  name: bertsquad-12
spec:
  artifact:
    uri: s3://models/bertsquad-12/executable.popef
    secretRef:
      name: s3-credentials
  accelerator:
    type: graphcore-c600
  runtime:
    name: triton
    image: graphcorecn/toolkit-triton-staging:latest
    parameters:
      synchronous_execution: '1'
      timeout_ns: '500000'
  inputs:
  - name: input_ids:0
    datatype: INT32
    dims:
    - 256
  - name: input_mask:0
    datatype: INT32
    dims:
    - 256
  - name: segment_ids:0
    datatype: INT32
    dims:
    - 256
  - name: unique_ids_raw_output___9:0
    datatype: INT32
    dims:
    - 1
    reshape: []
  outputs:
  - name: unique_ids:0
    datatype: INT32
    dims:
    - 1
    reshape: []
  - name: unstack:0
    datatype: FP16
    dims:
    - 256
  - name: unstack:1
    datatype: FP16
    dims:
    - 256
  batching:
    buckets:
    - 16
    maxDelay: 5ms
  pod:
    securityContext:
      runAsNonRoot: false
      readOnlyRootFilesystem: false
---
apiVersion: npuserve.io/v1alpha1
kind: InferenceModel
metadata:
  name: softmax
spec:
  artifact:
    uri: s3://models/softmax/
    secretRef:
      name: s3-credentials
  accelerator:
    type: simulated-npu
  runtime:
    name: triton
    parameters:
      temperature: '2'
  batching:
    maxBatchSize: 4
    maxDelay: 5ms
