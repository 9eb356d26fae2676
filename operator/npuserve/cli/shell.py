"""Shell quoting, for the commands that we print for a person to run."""

import shlex
from pathlib import Path


def path_word(path: Path) -> str:
    """One argument, which no command takes for a flag."""
    return shlex.quote(f"./{path}" if str(path).startswith("-") else str(path))
