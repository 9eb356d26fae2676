"""What the operator relies on of a language model's sidecar. Stored revisions hold these."""

# On its metrics port. The first two tell of the engine, which the kubelet cannot reach.
READY_PATH = "/ready"
LIVE_PATH = "/live"
# Answers once the sidecar has been told to stop, and its requests have ended.
DRAINED_PATH = "/drained"
ENGINE_METRICS_PATH = "/metrics/engine"

POD_IP_VARIABLE = "NPUSERVE_POD_IP"
# It takes requests this long after its signal, until every node's proxy has let go of the pod.
LINGER_SECONDS = 5
