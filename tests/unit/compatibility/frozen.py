"""What each release stored or accepted. A new release adds a folder, and edits no old one."""

from pathlib import Path

import pytest


def frozen(pattern):
    """Runs a test once for each such file of each release, given as `path`."""
    root = Path(__file__).parent
    paths = sorted(root.glob(f"*/{pattern}"))
    assert paths
    return pytest.mark.parametrize(
        "path", paths, ids=lambda path: str(path.relative_to(root).with_suffix(""))
    )
