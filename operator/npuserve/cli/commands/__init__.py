"""One module or package per command. `--help` loads them all, so each imports its work lazily."""
