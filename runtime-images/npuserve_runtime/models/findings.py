"""What a load has found out about an artifact, so that a pool's reload need not find it again."""

from collections.abc import Callable, Hashable
from contextvars import ContextVar
from typing import Any, TypeVar

_T = TypeVar("_T")

# Those of the revision which this thread loads, whose files never change. None outside a pool.
CURRENT: ContextVar[dict[Hashable, Any] | None] = ContextVar("findings", default=None)


def remembered(key: Hashable, find: Callable[[], _T]) -> _T:
    """It is kept while the model is unloaded, so it must be small and hold no backend."""
    if (known := CURRENT.get()) is None:
        return find()
    if key not in known:
        known[key] = find()
    finding: _T = known[key]
    return finding
