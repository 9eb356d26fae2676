"""What the operator costs with many models."""
