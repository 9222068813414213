"""Keeps other web pages from using a browser to reach the server.

A page can call any address. It can also point its own name at this machine, which makes the
browser take the server for part of that page (DNS rebinding). The headers Origin and Host show both.
"""

import ipaddress
import re

from sqlrec_runtime.errors import Error

_HOST = r"(?P<name>\[[0-9a-f:.]+\]|[\w.-]+)(?::(?P<port>\d{1,5}))?"
_DEFAULT_PORTS = {"http": "80", "https": "443"}


def allowed_host(text: str) -> str:
    """The value of --allow-host, as it is compared."""
    if (name := _host_name(text)) is None:
        raise Error(f"--allow-host takes one name, such as rec.example.com, not {text!r}.")
    return name


def allowed_origin(text: str) -> str:
    """The value of --allow-origin, as a browser spells it."""
    found = re.fullmatch(rf"(?P<scheme>https?)://{_HOST}/?", text.lower(), re.ASCII)
    if found is None:
        raise Error(
            "--allow-origin takes one site's address with no path, such as "
            f"https://shop.example.com, not {text!r}."
        )
    origin = f"{found['scheme']}://{found['name']}"
    has_own_port = found["port"] not in (None, _DEFAULT_PORTS[found["scheme"]])
    return f"{origin}:{found['port']}" if has_own_port else origin


def is_known_host(host: str, allowed: frozenset[str]) -> bool:
    """No other site can have localhost or an IP address as its name."""
    if (name := _host_name(host)) is None:
        return False
    if name in allowed or name == "localhost":
        return True
    try:
        ipaddress.ip_address(name.strip("[]"))
    except ValueError:
        return False
    return True


def is_known_origin(origin: str, host: str, allowed: frozenset[str]) -> bool:
    """The server's own page has the request's host as its origin, also behind a proxy with TLS."""
    return origin in allowed or origin.lower().partition("://")[2] == (host.lower() or None)


def _host_name(host: str) -> str | None:
    found = re.fullmatch(_HOST, host.lower(), re.ASCII)
    return None if found is None else found["name"].removesuffix(".")
