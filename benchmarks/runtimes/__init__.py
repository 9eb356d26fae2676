"""Triton, Ray Serve and BentoML under npuserve, beside the same frameworks used directly."""
