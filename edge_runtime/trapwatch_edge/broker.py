"""Moved to trapwatch_core.mqtt."""

from trapwatch_core.mqtt import BrokerAddress, BrokerError, Connection, Publication, connect

__all__ = ["BrokerAddress", "BrokerError", "Connection", "Publication", "connect"]
