"""Many models in one ModelPool, beside Triton with explicit model control."""
