from tests.unit.models.conftest import load

__all__ = ["load"]
