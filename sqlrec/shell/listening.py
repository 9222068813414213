"""Opens the socket on which `sqlrec serve` and `sqlrec demo` listen."""

import ipaddress
import socket

from sqlrec_runtime.errors import Error

TOKEN_VARIABLE = "SQLREC_SERVE_TOKEN"  # The environment variable with the server's secret token
_UNREAD_MILLISECONDS = 60_000  # How long a client may leave a reply unread


def listener_on(host: str, port: int, may_be_public: bool) -> socket.socket:
    """Returns a listening socket. Unless `may_be_public`, only a loopback address is allowed.

    Raises an Error if the address is not allowed or cannot be listened on.
    """
    try:
        addresses = socket.getaddrinfo(host or "0.0.0.0", port, type=socket.SOCK_STREAM)
        family, *_, address = addresses[0]
        if not (may_be_public or ipaddress.ip_address(address[0]).is_loopback):
            raise Error(
                f"Other machines could reach {host}. Set {TOKEN_VARIABLE} to a secret, or add --no-auth."
            )
        listener = socket.create_server(address, family=family, backlog=2048)
    except (OSError, UnicodeError) as error:
        raise Error(f"Cannot listen on {host}:{port} ({error}). Change --host or --port.") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    if hasattr(socket, "TCP_USER_TIMEOUT"):  # Linux then drops a client that never reads its reply.
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, _UNREAD_MILLISECONDS)
    return listener


def address_of(host: str, listener: socket.socket) -> str:
    """Returns the server's URL, with the port that the socket really got."""
    if ":" in host:  # An IPv6 address
        host = f"[{host}]"
    return f"http://{host}:{listener.getsockname()[1]}/"
