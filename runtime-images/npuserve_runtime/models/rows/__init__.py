"""Whether a model's rows are independent, without which it is not batched."""
