"""Runs a user's handler around a model."""
