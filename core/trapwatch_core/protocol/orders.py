"""What a hub may tell a trap only under its Ed25519 signature: which model to run, and which rules."""

import base64
from typing import Annotated

from pydantic import BaseModel, Field, ValidationError

from trapwatch_core.errors import TrapwatchError, explain
from trapwatch_core.protocol.messages import Digest, SignedOrder
from trapwatch_core.protocol.rules import RuleSettings

_KEY_BYTES = 32


class ModelOrder(BaseModel):
    id: str
    manifest: Digest  # which in turn has the checksum of every other file
    sizes: dict[Digest, Annotated[int, Field(gt=0)]]  # of the files that a trap needs, with the manifest


class Order(BaseModel):
    """Each replaces all before it."""

    trap: str
    serial: int  # higher in each, so that an old one cannot be played again
    model: ModelOrder | None = None  # None: the one in the trap's own settings
    rules: list[RuleSettings] = []


def check_key(text: str) -> str:
    """Return the text if it is a public key, or raise ValueError."""
    if len(text) != 44 or len(base64.b64decode(text)) != _KEY_BYTES:
        raise ValueError("expected the 44 characters that the hub's Models page shows")
    return text


def open_order(signed: SignedOrder, key: str | None, trap: str) -> Order:
    """Raises TrapwatchError unless it was signed under this key, for this trap."""
    from cryptography.exceptions import InvalidSignature
    from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey

    if key is None:
        raise TrapwatchError("the trap's settings have no hub_key")
    try:
        public = Ed25519PublicKey.from_public_bytes(base64.b64decode(key))
        public.verify(base64.b64decode(signed.signature), signed.order.encode())
        order = Order.model_validate_json(signed.order)
    except ValidationError as error:
        raise TrapwatchError(f"it cannot be read ({explain(error)}): upgrade trapwatch") from error
    except (InvalidSignature, ValueError) as error:
        raise TrapwatchError("it is not signed by the hub_key in the trap's settings") from error
    if order.trap != trap:
        raise TrapwatchError(f"it is for the trap {order.trap!r}")
    return order
