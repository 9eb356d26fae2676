"""The path by which the frozen compatibility tests import the contract."""

from npuserve_runtime.contract.config import ServingConfig

__all__ = ["ServingConfig"]
