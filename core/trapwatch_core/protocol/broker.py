"""Where a broker is, and how we log in to it."""

import os
import ssl
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit

from paho.mqtt.client import Client
from paho.mqtt.enums import CallbackAPIVersion

from trapwatch_core.errors import TrapwatchError

PASSWORD_VARIABLE = "TRAPWATCH_MQTT_PASSWORD"


class BrokerError(TrapwatchError):
    """The broker cannot be reached, or will not take our messages."""


@dataclass(frozen=True)
class BrokerAddress:
    host: str
    port: int
    tls: bool = False

    @classmethod
    def parse(cls, url: str) -> "BrokerAddress":
        """Raises ValueError. The URL is never quoted back, since it may hold a password."""
        if "@" in url:
            raise ValueError(
                "a user name or password does not go in the URL, where logs would show it: "
                f"give a username, and a password file or {PASSWORD_VARIABLE}"
            )
        problem = ValueError("expected mqtt://HOST:PORT, or mqtts://HOST:PORT for TLS")
        try:
            parts = urlsplit(url if "://" in url else f"mqtt://{url}")
            host, port = (parts.hostname or "").encode("idna").decode(), parts.port
        except ValueError:
            raise problem from None
        usual_port = {"mqtt": 1883, "mqtts": 8883}.get(parts.scheme)
        if not usual_port or not host or port == 0 or parts.path.strip("/") or parts.query:
            raise problem
        return cls(host, port or usual_port, parts.scheme == "mqtts")

    def __str__(self) -> str:
        host = f"[{self.host}]" if ":" in self.host else self.host
        return f"{'mqtts' if self.tls else 'mqtt'}://{host}:{self.port}"


def read_password(file: str | None, variable: str = PASSWORD_VARIABLE) -> str | None:
    """From the file, else from the environment. No error names the file, lest it is the password itself."""
    if not file:
        return os.environ.get(variable)
    try:
        return Path(file).read_text(encoding="utf-8-sig").rstrip("\r\n")
    except (OSError, ValueError) as error:
        reason = error.strerror if isinstance(error, OSError) else "not UTF-8 text"
        raise BrokerError(f"cannot read the password file: {reason}") from None


@dataclass(frozen=True)
class Login:
    """Who we are, and whom we trust. The files are read at each connection, so they can be renewed."""

    username: str | None = None
    password_file: str | None = None  # default: the password is in the environment, if there is one
    ca_file: str | None = None  # default: the system's authorities
    cert_file: str | None = None
    key_file: str | None = None  # default: the key is in cert_file

    def check(self, address: BrokerAddress) -> None:
        """Raises BrokerError for what no retry would mend. Uses no network."""
        self.apply(Client(CallbackAPIVersion.VERSION2), address)

    def apply(self, client: Client, address: BrokerAddress) -> None:
        if self.username:
            client.username_pw_set(self.username, read_password(self.password_file))
        elif self.password_file:
            raise BrokerError("a password file needs a username")
        if address.tls:
            client.tls_set_context(self._tls())
        elif self.ca_file or self.cert_file or self.key_file:
            raise BrokerError(f"certificates are given, but {address} is not encrypted: use mqtts://")

    def _tls(self) -> ssl.SSLContext:
        if self.key_file and not self.cert_file:
            raise BrokerError("a key file needs a certificate file")
        try:
            context = ssl.create_default_context(cafile=self.ca_file)
        except OSError as error:
            raise BrokerError(f"{self.ca_file}: cannot load the CA certificate: {error.strerror}") from error
        context.verify_flags &= ~ssl.VERIFY_X509_STRICT  # Python 3.13's refuses a CA made as mosquitto says
        if self.cert_file:
            try:
                context.load_cert_chain(self.cert_file, self.key_file, password="")  # never prompt
            except OSError as error:
                raise BrokerError(
                    f"{self.cert_file}: expected a PEM certificate and its unencrypted key: {error.strerror}"
                ) from error
        return context


NO_LOGIN = Login()
