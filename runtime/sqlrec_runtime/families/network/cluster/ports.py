"""Refuses a cluster on one machine whose ports other machines could reach.

TensorFlow listens on every interface, whatever host it is given, and asks for no credentials.
"""

import fcntl
import os
import socket
import struct
import sys

from sqlrec_runtime.errors import Error
from sqlrec_runtime.spec.cluster import Member

ALLOW_VARIABLE = "SQLREC_ALLOW_OPEN_PORTS"  # Setting it to 1 turns the refusal off.

# From Linux's <linux/sockios.h> and <net/if.h>
_GET_INTERFACE_FLAGS = 0x8913
_INTERFACE_REQUEST = struct.Struct("16sH22x")  # struct ifreq: a name, flags and padding
_UP = 0x1
_LOOPBACK = 0x8


def refuse_open_ports(member: Member) -> None:
    """Raises if this process would open a port, for a cluster that lies wholly on this machine.

    A private network namespace is safe, since it has only the loopback interface.

    A cluster of several machines needs its open ports, so it is never refused.
    """
    if os.environ.get(ALLOW_VARIABLE) == "1" or not _listens(member):
        return
    if member.has_launcher and not member.is_forked_here:  # Pods, which are hosts of their own
        return
    addresses = [address for group in member.training_hosts.values() for address in group]
    if _has_only_loopback() or not all(map(_is_this_machine, addresses)):
        return
    if member.is_forked_here:
        cause = "This system allows the cluster no private network namespace."
        fix = "Train in one process, or allow user namespaces."
    else:
        cause = "All of the cluster's hosts are this machine."
        fix = (
            "In place of the hosts, set train.num_workers and train.num_ps, "
            "which start the processes in a private network."
        )
    raise Error(
        f"{cause} TensorFlow would listen on every interface and ask for no credentials, so whoever "
        f"reaches this machine could run code on it. {fix} If a firewall guards this machine, "
        f"start sqlrec or the program with {ALLOW_VARIABLE}=1."
    )


def _listens(member: Member) -> bool:
    """Whether this process opens a port. An evaluator and a lone worker open none."""
    return member.role != "evaluator" and (member.shape.servers > 0 or member.shape.workers > 1)


def _has_only_loopback() -> bool:
    """Whether no other interface is up, as in a private network namespace."""
    if sys.platform != "linux":
        return False
    with socket.socket() as handle:
        for _, name in socket.if_nameindex():
            request = _INTERFACE_REQUEST.pack(os.fsencode(name), 0)
            _, flags = _INTERFACE_REQUEST.unpack(fcntl.ioctl(handle, _GET_INTERFACE_FLAGS, request))
            if flags & _UP and not flags & _LOOPBACK:
                return False
    return True


def _is_this_machine(address: str) -> bool:
    """Whether host:port names this machine. It tests that by binding a socket to the host."""
    host = address.rpartition(":")[0].strip("[]") or "localhost"
    try:
        candidates = socket.getaddrinfo(host, 0, type=socket.SOCK_DGRAM)
    except (OSError, UnicodeError):  # Another host may get its name only when it starts.
        return False
    for family, kind, _, _, candidate in candidates:
        try:
            with socket.socket(family, kind) as probe:
                probe.bind(candidate)
        except OSError:
            continue
        return True
    return False
