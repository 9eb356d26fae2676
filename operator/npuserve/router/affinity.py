"""Where a conversation goes under `routing.mode: Prefix`.

Every router ranks the pods alike for a conversation, and a pod that comes or goes leaves the order
of the others as it is. HAProxy takes the first that has room, since only it knows their load.
"""

import hashlib
import heapq
from collections.abc import Mapping

_CANDIDATES = 16
# A replica sheds from here on, which keeps it below 1.25 times the mean.
_MOST_LOAD = 1.2
# The weight of the past at each request. A short memory would move conversations for mere chance.
_MEMORY = 0.998
# By how many requests a canary may be off its share for the sake of conversations.
_CANARY_SLACK = 10

# txn.ranking lists BACKEND.NUMBER=LIMIT. With no server set, the request joins the queue.
CHOOSE_SERVER = f"""
local excess = {{}}
core.register_action("choose_server", {{"http-req"}}, function(txn)
  local servers, total = {{}}, 0
  for backend, number, limit in txn:get_var("txn.ranking"):gmatch("(%S+)%.(%d+)=(%d+)") do
    local name = backend .. "." .. number
    if backend == txn.f:be_name() and txn.f:srv_is_up(name) == 1 then
      local load = txn.f:srv_conn(name) / tonumber(limit)
      servers[#servers + 1], total = {{name = name, load = load}}, total + load
    end
  end
  local mean, chosen = total / #servers, nil
  for _, server in ipairs(servers) do
    local name, load = server.name, server.load
    excess[name] = {_MEMORY} * (excess[name] or 0) + load - {_MOST_LOAD} * mean
    local is_hot = excess[name] > 0 and load > mean
    if not chosen and load < 1 and not is_hot then chosen = name end
  end
  if chosen then txn:set_var("txn.server", chosen) end
end)
"""


def ranking(key: bytes, servers: Mapping[str, str]) -> str:
    """`servers` has each pod's NAME=LIMIT by its address. Names differ between routers."""
    best = heapq.nlargest(
        _CANDIDATES, servers, key=lambda address: hashlib.sha256(key + address.encode()).digest()
    )
    return " ".join(servers[address] for address in best)


class CanaryShare:
    """Keeps a conversation on one side, so that a canary is not judged on a colder cache."""

    def __init__(self) -> None:
        self._owed = 0.0

    def takes(self, key: bytes, percent: int) -> bool:
        if percent in (0, 100):
            self._owed = 0
            return bool(percent)
        is_canary = int.from_bytes(key[:8]) % 100 < percent
        if abs(self._owed) >= _CANARY_SLACK:
            is_canary = self._owed > 0
        self._owed += percent / 100 - is_canary
        return is_canary
