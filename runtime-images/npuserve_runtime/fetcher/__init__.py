"""The containers that resolve and fetch an artifact, through the node cache if there is one."""
