"""Runs an athenaServing `wrapper.py` on the `aiges` package, always in a worker process."""
