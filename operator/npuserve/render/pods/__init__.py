"""The pod templates of a model's servers and Jobs."""
