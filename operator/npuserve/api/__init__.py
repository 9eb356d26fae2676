"""The resources' types. The CRDs, the JSON Schema and the field reference are made from them."""

GROUP = "npuserve.io"
VERSION = "v1alpha1"
API_VERSION = f"{GROUP}/{VERSION}"

# Set on an InferenceModel by `npuserve restart`. Any new value starts a new revision.
RESTART_ANNOTATION = f"{GROUP}/restarted-at"
# Set by `npuserve promote`, `abort` and `rollback`. Its value is an `api.steering.Request`.
REQUEST_ANNOTATION = f"{GROUP}/request"
