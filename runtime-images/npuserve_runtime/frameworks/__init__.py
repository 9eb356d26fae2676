"""Runs a model under Triton, Ray Serve or BentoML. Each framework is imported in its image only."""
