"""Decides a model's way to and from the router, and the router of each namespace."""
