"""What the operator and a pod agree on. It needs only the standard library."""
