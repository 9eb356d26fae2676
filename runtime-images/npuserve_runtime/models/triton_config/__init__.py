"""Triton's `config.pbtxt`: what is read from it, and the configuration that is shown."""
