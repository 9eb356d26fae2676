"""Moves a model from one revision to the next."""
