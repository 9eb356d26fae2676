"""Reads the last lines of a server's log, for the status."""

import logging

from npuserve.kube_client.client import TRANSIENT_ERRORS, Client
from npuserve.kube_client.protocol import Query
from npuserve.kube_objects import kinds
from npuserve.render import names
from npuserve.terminal_codes import without_terminal_codes

_log = logging.getLogger(__name__)

# A rollback waits for the answer.
_TIMEOUT_SECONDS = 2
_LINES = 20
_MAX_BYTES = 256 << 10
_MAX_LINE = 1000
_MAX_TEXT = 2000


async def last_log_lines(client: Client, namespace: str, pod: str) -> str:
    """Empty if they cannot be read."""
    query: Query = {
        "container": names.SERVER_CONTAINER,
        "tailLines": _LINES,
        "limitBytes": _MAX_BYTES,
    }
    path = f"{kinds.POD.path(namespace, pod)}/log"
    try:
        text = await client.text(path, query, seconds=_TIMEOUT_SECONDS)
    except TRANSIENT_ERRORS as error:
        _log.warning("Cannot read the log of pod %s/%s: %r", namespace, pod, error)
        return ""
    lines = list(map(_shortened, without_terminal_codes(text).strip().splitlines()[-_LINES:]))
    while len("\n".join(lines)) > _MAX_TEXT:
        del lines[0]
    return "\n".join(lines)


def _shortened(line: str) -> str:
    """A traceback in one line of JSON has its error at the end."""
    half = _MAX_LINE // 2
    return line if len(line) <= _MAX_LINE else f"{line[:half]} ... {line[-half:]}"
