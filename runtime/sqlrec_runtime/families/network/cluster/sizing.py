"""Computes how many parameter servers the embedding tables need, for train.max_ps.

A server's room is the memory that it has for tables.
"""

import math

from sqlrec_runtime.spec.cluster import SERVER_MIB

# Shares of the servers' room. A table grows by a quarter at a time, so 0.8 is full. A new count
# aims well between the bounds, so that small swings change nothing.
_EMPTY = 0.4  # Below this, servers are removed.
_AIM = 0.6  # A new count fills the servers up to this.
FULL = 0.8  # Above this, servers are added.


def room_of(memory: int) -> float:
    """Returns the bytes that a server has for tables, out of its `memory` bytes.

    The process itself takes SERVER_MIB, but counts for at most half. On one machine no limit is
    enforced, so `memory` may be less than the process really takes.
    """
    return memory - min(SERVER_MIB * 2**20, memory / 2)


def is_full(table_bytes: int, room: float, servers: int) -> bool:
    return table_bytes > FULL * room * servers


def servers_for(table_bytes: int, room: float, servers: int) -> int:
    """Returns the number of servers to use. The present `servers` stay unless too empty or too full."""
    if table_bytes >= _EMPTY * room * servers and not is_full(table_bytes, room, servers):
        return servers
    return max(math.ceil(table_bytes / (_AIM * room)), 1)
