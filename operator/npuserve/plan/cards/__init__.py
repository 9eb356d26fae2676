"""Decides between models that want the same cards, and what one model does about the decision."""
