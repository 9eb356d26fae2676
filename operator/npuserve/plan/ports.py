"""Gives each model a port of a router or a pool, which it keeps."""

from collections.abc import Mapping


def assign_ports(held: Mapping[str, int], ports: range, last: int) -> tuple[dict[str, int], int]:
    """`held` has each model's port so far, or 0, the senior first. `last` was given out last.

    Returns both anew. A model for which no port is left is missing.
    """
    owners: dict[int, str] = {}
    for uid, port in held.items():
        if port in ports:
            owners.setdefault(port, uid)
    given = {uid: port for port, uid in owners.items()}
    # Ports go round, so a freed one is not reused while a caller may still be connected to it.
    last = last or max(owners, default=0)
    if newcomers := [uid for uid in held if uid not in given]:
        free = sorted(set(ports) - owners.keys(), key=lambda port: (port <= last, port))
        for port, uid in zip(free, newcomers, strict=False):
            given[uid] = last = port
    return given, last
