"""Where our servers may listen: on this machine alone, unless they have a password. And their TLS."""

import asyncio
import ipaddress
import secrets
import socket
import ssl
import time
from dataclasses import dataclass, field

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


@dataclass(frozen=True)
class Certificate:
    cert_file: str
    key_file: str | None = None  # default: the key is in cert_file

    def context(self) -> ssl.SSLContext:
        context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        try:
            context.load_cert_chain(self.cert_file, self.key_file, password="")  # never prompt
        except OSError as error:
            problem = f"expected a PEM certificate and its unencrypted key: {error.strerror}"
            raise TrapwatchError(f"{self.cert_file}: {problem}") from error
        return context


@dataclass
class _Guesses:
    turn: asyncio.Lock = field(default_factory=asyncio.Lock)
    wrong: int = 0
    last: float = 0


class Password:
    """Slows guessing. An address's tries take turns, so many at once are no faster."""

    _FORGOTTEN_SECONDS, _LONGEST_PAUSE = 600, 2.0

    def __init__(self, password: str) -> None:
        self._password = password.encode()
        self._by_address: dict[str, _Guesses] = {}

    async def accepts(self, given: bytes, address: str) -> bool:
        now = time.monotonic()
        for old in [key for key, one in self._by_address.items() if now - one.last > self._FORGOTTEN_SECONDS]:
            del self._by_address[old]
        guesses = self._by_address.get(address) or _Guesses()
        async with guesses.turn:
            if secrets.compare_digest(given, self._password):
                return True
            self._by_address[address] = guesses
            guesses.wrong, guesses.last = guesses.wrong + 1, now
            await asyncio.sleep(min(0.125 * 2 ** min(guesses.wrong, 10), self._LONGEST_PAUSE))
            return False
