"""Each connection is an open file, and some container runtimes allow only 1,024 at first."""

import contextlib
import resource


def raise_open_file_limit() -> None:
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    # macOS refuses its own hard limit.
    with contextlib.suppress(ValueError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
