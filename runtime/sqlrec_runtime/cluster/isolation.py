"""TensorFlow's servers listen on every interface, and ask for no credentials."""

import ctypes
import fcntl
import os
import signal
import socket
import struct
import sys
from pathlib import Path

_NEW_NETWORK = 0x40000000
_NEW_USER = 0x10000000
_SET_INTERFACE_FLAGS = 0x8914
_UP = 0x1
_SET_PARENT_DEATH_SIGNAL = 1
_SET_NAME = 15


def enter_private_network() -> None:
    """Leaves this process, which must have one thread, nothing but a loopback of its own.

    Where the system does not allow that, nothing changes, and the members refuse to listen.
    """
    if sys.platform != "linux":
        return
    libc = ctypes.CDLL(None)
    user = os.geteuid()
    group = os.getegid()
    if libc.unshare(_NEW_NETWORK) != 0:
        if not _works_as_a_new_user():
            return
        _become_a_new_user(libc, user, group)
    _bring_up_loopback()


def _works_as_a_new_user() -> bool:
    """Some systems grant the namespace and then no rights in it, and there is no way back."""
    user = os.geteuid()
    group = os.getegid()
    if (child := os.fork()) == 0:
        try:
            _become_a_new_user(ctypes.CDLL(None), user, group)
            _bring_up_loopback()
            os._exit(0)
        finally:
            os._exit(1)
    return os.waitpid(child, 0)[1] == 0


def _become_a_new_user(libc: ctypes.CDLL, user: int, group: int) -> None:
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
        fcntl.ioctl(handle, _SET_INTERFACE_FLAGS, struct.pack("16sH22x", b"lo", _UP))


def die_with_parent(name: str) -> None:
    """`name` is what `ps` and `top` show."""
    if sys.platform == "linux":
        libc = ctypes.CDLL(None)
        libc.prctl(_SET_PARENT_DEATH_SIGNAL, signal.SIGKILL)
        libc.prctl(_SET_NAME, name.encode())
