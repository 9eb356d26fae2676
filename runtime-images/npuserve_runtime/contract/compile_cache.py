"""Where a pod with `runtime.compileCache` finds things. Stored revisions hold these."""

# Where the server compiles to, and where our containers see the claim.
FOLDER = "/mnt/compile-cache"
CLAIM_DIR = "/mnt/npuserve-compiled"
# What is known only once the pod is on a node: the product, the driver and the image's id. The
# operator writes it into an annotation, which the pod sees as this file.
HOST_DIR = "/etc/npuserve/host"
HOST_FILE = "compiles-for"
