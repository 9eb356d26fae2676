"""The pods' addresses: from the operator's feed, or from DNS while that is down."""

import asyncio
import socket
from collections.abc import Collection, Mapping

# CoreDNS keeps an answer for 30 s.
_STALE_SECONDS = 35
_NO_SUCH_NAME = (socket.EAI_NONAME, socket.EAI_NODATA)


class Addresses:
    def __init__(self) -> None:
        self._known: dict[str, set[str]] = {}
        # When the feed added or withdrew a host's address. DNS may not know of it yet.
        self._changed_at: dict[tuple[str, str], float] = {}

    def of(self, hosts: Collection[str]) -> dict[str, list[str]]:
        return {host: sorted(self._known.get(host, ())) for host in hosts}

    def take_feed(self, pods: Mapping[str, Collection[str]], now: float) -> None:
        self._changed_at = {
            k: at for k, at in self._changed_at.items() if now - at < _STALE_SECONDS
        }
        before, self._known = self._known, {host: set(each) for host, each in pods.items()}
        for host in before.keys() | self._known.keys():
            for address in before.get(host, set()) ^ self._known.get(host, set()):
                self._changed_at[host, address] = now

    def take_dns(self, answers: Mapping[str, set[str] | None], now: float) -> None:
        """None is a failed lookup. Hosts that were not looked up are forgotten."""
        before, self._known = self._known, {}
        for host, answer in answers.items():
            known = before.get(host, set())
            differences = set() if answer is None else known ^ answer
            self._known[host] = known ^ {
                address
                for address in differences
                if now - self._changed_at.get((host, address), -float("inf")) >= _STALE_SECONDS
            }


async def look_up(host: str) -> set[str] | None:
    try:
        found = await asyncio.get_running_loop().getaddrinfo(host, None, type=socket.SOCK_STREAM)
    except (OSError, ValueError) as error:
        return set() if isinstance(error, OSError) and error.errno in _NO_SUCH_NAME else None
    # A pod with an address of each family must count once.
    family = min(each[0] for each in found)
    return {str(each[4][0]) for each in found if each[0] == family}
