"""What each release stored or accepted. A new release adds a folder, and edits no old one."""

from pathlib import Path

import pytest


def frozen(pattern):
    """Runs a test once for each such file of each release, given as `path`."""
    paths = sorted(Path(__file__).parent.glob(f"*/{pattern}"))
    assert paths
    return pytest.mark.parametrize(
        "path", paths, ids=lambda path: f"{path.parent.name}/{path.stem}"
    )
