"""The trap's memory, in one SQLite file."""

from trapwatch_edge.ledger.ledger import Ledger
from trapwatch_edge.ledger.opening import open_ledger

__all__ = ["Ledger", "open_ledger"]
