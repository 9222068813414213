"""Isolates the processes of a local cluster, with Linux's namespaces and prctl.

TensorFlow's servers listen on every interface, and ask for no credentials. So a local cluster runs
in a network namespace that has only a loopback interface, which nothing outside can reach.
"""

import ctypes
import fcntl
import os
import signal
import socket
import struct
import sys
from pathlib import Path

_NEW_NETWORK = 0x40000000  # CLONE_NEWNET
_NEW_USER = 0x10000000  # CLONE_NEWUSER
_SET_INTERFACE_FLAGS = 0x8914  # SIOCSIFFLAGS
_UP = 0x1  # IFF_UP
_SET_PARENT_DEATH_SIGNAL = 1  # PR_SET_PDEATHSIG
_SET_NAME = 15  # PR_SET_NAME


def enter_private_network() -> None:
    """Moves this process, which must have a single thread, into a network namespace of its own.

    Where the system does not allow that, nothing changes, and the cluster's processes refuse to
    listen.
    """
    if sys.platform != "linux":
        return
    libc = ctypes.CDLL(None)
    user = os.geteuid()
    group = os.getegid()
    if libc.unshare(_NEW_NETWORK) != 0:
        # Without privileges, a network namespace needs a new user namespace too.
        if not _works_as_a_new_user():
            return
        _become_a_new_user(libc, user, group)
    _bring_up_loopback()


def _works_as_a_new_user() -> bool:
    """Tries the namespaces out in a child process, and returns whether they worked.

    Some systems grant a user namespace and then no rights in it, and there is no way back.
    """
    user = os.geteuid()
    group = os.getegid()
    child = os.fork()
    if child == 0:
        try:
            _become_a_new_user(ctypes.CDLL(None), user, group)
            _bring_up_loopback()
            os._exit(0)
        finally:
            os._exit(1)
    return os.waitpid(child, 0)[1] == 0


def _become_a_new_user(libc: ctypes.CDLL, user: int, group: int) -> None:
    """Enters new user and network namespaces, and keeps the same user and group ids in them."""
    if libc.unshare(_NEW_USER | _NEW_NETWORK) != 0:
        raise PermissionError
    for file, text in (
        ("setgroups", "deny"),
        ("uid_map", f"{user} {user} 1"),
        ("gid_map", f"{group} {group} 1"),
    ):
        Path("/proc/self", file).write_text(text)


def _bring_up_loopback() -> None:
    with socket.socket() as handle:
        # The argument is C's struct ifreq: the interface's name, its flags, and padding.
        fcntl.ioctl(handle, _SET_INTERFACE_FLAGS, struct.pack("16sH22x", b"lo", _UP))


def die_with_parent(name: str) -> None:
    """Has this process killed when its parent ends, and sets the name that `ps` and `top` show."""
    if sys.platform == "linux":
        libc = ctypes.CDLL(None)
        libc.prctl(_SET_PARENT_DEATH_SIGNAL, signal.SIGKILL)
        libc.prctl(_SET_NAME, name.encode())
