"""The table of a namespace's pools: a pure function of what their members ask for."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from npuserve.plan.conditions import Cause
from npuserve.plan.ports import assign_ports
from npuserve.render import names
from npuserve_runtime.contract.failure import Reason
from npuserve_runtime.contract.pool import MAX_MEMBERS, MEMBER_PORTS, Member, Pool, Table

# A ConfigMap holds 1 MiB.
_MAX_BYTES = 900 << 10
_FULL = Cause(
    Reason.POOL_FULL,
    f"The pools of a namespace take at most {MAX_MEMBERS} members, whose settings and checks take"
    f" at most {_MAX_BYTES >> 10} KiB together.",
)

# One member's entries, by the pool's name.
Entries = Mapping[str, Member]


@dataclass(frozen=True)
class TablePlan:
    table: Table = field(default_factory=Table)
    # Both by the member's uid.
    ports: Mapping[str, int] = field(default_factory=dict)
    refusals: Mapping[str, Cause] = field(default_factory=dict)


def entries_in(table: Table) -> dict[str, dict[str, Member]]:
    """By the member's uid."""
    entries: dict[str, dict[str, Member]] = {}
    for name, pool in table.pools.items():
        for member in pool.members:
            entries.setdefault(member.uid, {})[name] = member
    return entries


def plan_table(
    asked: Mapping[str, Entries], last_good: Mapping[str, str | None], before: Table
) -> TablePlan:
    """`asked` is by uid. `last_good` has the last good revision of each pool that exists."""
    stored = entries_in(before)
    # What a member has, it keeps: its port, and its share of the table.
    order = sorted((uid for uid in asked if asked[uid]), key=lambda uid: (uid not in stored, uid))
    held = {uid: next(iter(stored.get(uid, asked[uid]).values())).port for uid in order}
    ports, last_port = assign_ports(held, MEMBER_PORTS, before.last_port)
    granted = {uid: stored.get(uid, {}) for uid in order}
    room, refusals = _MAX_BYTES - sum(map(_size, granted.values())), {}
    for uid in order:
        wanted = {
            name: entry.model_copy(update={"port": ports.get(uid, 0)})
            for name, entry in asked[uid].items()
        }
        growth = 0 if wanted == granted[uid] else _size(wanted) - _size(granted[uid])
        if uid in ports and growth <= max(room, 0):
            granted[uid], room = wanted, room - growth
        else:
            refusals[uid] = _FULL

    pools = {}
    for name, revision in sorted(last_good.items()):
        members = [entries[name] for entries in granted.values() if name in entries]
        pool = Pool(last_good=revision, members=sorted(members, key=lambda each: each.port))
        pools[name] = pool.model_copy(update={"version": names.fingerprint(pool.model_dump_json())})
    listed = {uid: ports[uid] for uid, entries in granted.items() if entries}
    return TablePlan(Table(pools=pools, last_port=last_port), listed, refusals)


def _size(entries: Entries) -> int:
    return sum(
        len(each.model_dump_json(exclude_defaults=True).encode()) for each in entries.values()
    )
