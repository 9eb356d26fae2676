"""How the commands reach a cluster and its models, always with the caller's own rights."""
