"""The path by which the frozen compatibility tests import the contract."""

from npuserve_runtime.contract.artifact_request import PodRequest

__all__ = ["PodRequest"]
