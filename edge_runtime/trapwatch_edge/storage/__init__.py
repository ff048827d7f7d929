"""The trap's memory, in one SQLite file."""

from trapwatch_edge.storage.ledger import Ledger
from trapwatch_edge.storage.opening import open_ledger

__all__ = ["Ledger", "open_ledger"]
