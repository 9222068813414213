"""Checks the headers Host and Origin, so that other sites cannot call the server from a browser.

A page can make its visitor's browser call any address, which the header Origin shows. A page can
also point its own domain name at this machine, so that the browser takes the server for part of
that page (DNS rebinding). The header Host shows that.
"""

import ipaddress
import re

from sqlrec_runtime.errors import Error

# A host's name or an IPv6 address in brackets, and perhaps a port
_HOST = r"(?P<name>\[[0-9a-f:.]+\]|[\w.-]+)(?::(?P<port>\d{1,5}))?"
_DEFAULT_PORTS = {"http": "80", "https": "443"}


def allowed_host(text: str) -> str:
    """Checks a value of --allow-host, and returns it in the form in which hosts are compared."""
    name = _host_name(text)
    if name is None:
        raise Error(f"--allow-host takes one name, such as rec.example.com, not {text!r}.")
    return name


def allowed_origin(text: str) -> str:
    """Checks a value of --allow-origin, and returns it as a browser spells it."""
    match = re.fullmatch(rf"(?P<scheme>https?)://{_HOST}/?", text.lower(), re.ASCII)
    if match is None:
        raise Error(
            "--allow-origin takes one site's address with no path, such as "
            f"https://shop.example.com, not {text!r}."
        )
    origin = f"{match['scheme']}://{match['name']}"
    has_own_port = match["port"] not in (None, _DEFAULT_PORTS[match["scheme"]])
    return f"{origin}:{match['port']}" if has_own_port else origin


def is_known_host(host: str, allowed: frozenset[str]) -> bool:
    """Whether the header Host is an allowed name, localhost or an IP address.

    The last two are safe, since no other site can have them as its name.
    """
    name = _host_name(host)
    if name is None:
        return False
    if name in allowed or name == "localhost":
        return True
    try:
        ipaddress.ip_address(name.strip("[]"))
    except ValueError:
        return False
    return True


def is_known_origin(origin: str, host: str, allowed: frozenset[str]) -> bool:
    """Whether the header Origin is an allowed site, or the server's own page.

    That page has the request's host as its origin. The scheme is ignored, since a proxy may add TLS.
    """
    origin_host = origin.lower().partition("://")[2]
    return origin in allowed or (host != "" and origin_host == host.lower())


def _host_name(host: str) -> str | None:
    """Returns the name in lower case and without its port, or None if the text is no host."""
    match = re.fullmatch(_HOST, host.lower(), re.ASCII)
    return None if match is None else match["name"].removesuffix(".")
