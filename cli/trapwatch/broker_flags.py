"""The flags of a command that listens to a broker."""

from argparse import ArgumentParser, Namespace
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from trapwatch_core.protocol.broker import BrokerAddress, Login

_LOGIN_FLAGS = {
    "username": ("NAME", "at the broker"),
    "password_file": ("FILE", "holds its password (default: the variable TRAPWATCH_MQTT_PASSWORD)"),
    "ca_file": ("FILE", "the authority that signed the broker's certificate (default: the system's)"),
    "cert_file": ("FILE", "a client certificate"),
    "key_file": ("FILE", "its key"),
}


def add_broker_flags(parser: ArgumentParser) -> None:
    group = parser.add_argument_group("broker")
    group.add_argument("--broker", required=True, metavar="URL", help="mqtt://HOST:PORT, or mqtts:// for TLS")
    group.add_argument("--topic-prefix", default="trapwatch", metavar="P", help="as in the traps' settings")
    for key, (metavar, summary) in _LOGIN_FLAGS.items():
        group.add_argument(f"--{key.replace('_', '-')}", metavar=metavar, help=summary)


def broker_from(args: Namespace) -> "tuple[BrokerAddress, Login, str]":
    """The address, the login and the topic prefix, checked."""
    from trapwatch_core.errors import TrapwatchError
    from trapwatch_core.protocol.broker import BrokerAddress, Login
    from trapwatch_core.protocol.messages import check_prefix

    try:
        address, prefix = BrokerAddress.parse(args.broker), check_prefix(args.topic_prefix)
    except ValueError as error:
        raise TrapwatchError(str(error)) from None
    login = Login(**{key: getattr(args, key) for key in _LOGIN_FLAGS})
    login.check(address)
    return address, login, prefix
