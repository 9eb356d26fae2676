apiVersion: npuserve.io/v1alpha1
kind: AcceleratorClass
metadata:
  name: acme-x1
spec:
  resourceName: acme.example/x1
  productLabel: acme.example/product
  driverVersionLabels:
  - acme.example/driver.major
  - acme.example/driver.minor
  tolerations:
  - key: acme.example/x1
    operator: Exists
    effect: NoSchedule
  images:
    triton: registry.example.com/acme-triton:1
---
apiVersion: npuserve.io/v1alpha1
kind: AcceleratorClass
metadata:
  name: acme-dra
spec:
  deviceClassName: x1.acme.example
---
apiVersion: npuserve.io/v1alpha1
kind: AcceleratorClass
metadata:
  name: rbln-atom
spec:
  description: Rebellions ATOM.
  resourceName: rebellions.ai/ATOM
  productLabel: rebellions.ai/npu.product
  driverVersionLabels:
  - rebellions.ai/driver-version.major
  - rebellions.ai/driver-version.minor
  - rebellions.ai/driver-version.patch
  rayResource: RBLN
  backend: rbln
  sdk: rbln
---
apiVersion: npuserve.io/v1alpha1
kind: AcceleratorClass
metadata:
  name: every-field
spec:
  description: Every field but deviceClassName.
  resourceName: npuserve.io/simulated-npu
  allowedCounts:
  - 1
  - 2
  productLabel: npuserve.io/simulated-npu.product
  driverVersionLabels:
  - npuserve.io/simulated-npu.driver.major
  nodeSelector:
    npuserve.io/simulated-npu.product: SIM-1
  tolerations:
  - key: acme.example/x1
    operator: Exists
    effect: NoSchedule
  runtimeClassName: acme
  supplementalGroups:
  - 44
  sharedMemory: 1Gi
  rayResource: X1
  backend: simulated
  parameters:
    mode: fast
  sdk: acme
  images:
    builtin: registry.example.com/acme:1
