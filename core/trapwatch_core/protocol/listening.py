"""Where our servers may listen: on this machine alone, unless they have a password."""

import ipaddress
import socket

from trapwatch_core.errors import TrapwatchError

LOOPBACK = "127.0.0.1"


def is_loopback(host: str) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


def listen(host: str, port: int, password: str | None = None, how_to_set_one: str = "") -> socket.socket:
    """A listening socket. Port 0 takes a free one."""
    if not password and not is_loopback(host):
        raise TrapwatchError(f"other machines could reach '{host}', so it needs a password: {how_to_set_one}")
    try:
        return socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except (OSError, OverflowError) as error:
        raise TrapwatchError(f"cannot listen on {host}, port {port}: {error}") from error
