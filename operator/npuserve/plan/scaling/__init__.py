"""How many replicas a model's load calls for, down to none."""
