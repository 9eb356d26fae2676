"""Serves an athenaServing wrapper, over its HTTP envelope and over the inference protocol."""
