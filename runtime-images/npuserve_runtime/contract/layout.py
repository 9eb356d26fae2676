"""Where things are in a model's pod. Users' images and stored revisions rely on these."""

# The verified artifact: always a folder, and read-only. One object lies in it under its own name.
MODEL_DIR = "/mnt/model"
# Writable, and shared by the pod's containers: for what an init container prepares.
WORK_DIR = "/mnt/work"
# In a pool's pod: the members' verified artifacts.
MEMBERS_DIR = "/mnt/members"
HOME_DIR = "/home/npuserve"
USER_ID = 65532
# The CSI driver whose inline volume leads to the node cache.
CACHE_DRIVER = "cache.npuserve.io"

HTTP_PORT = 8000
GRPC_PORT = 8001
METRICS_PORT = 8002
# The checks sidecar listens here once the server has passed `rollout.checks`.
CHECKS_PASSED_PORT = 8097
