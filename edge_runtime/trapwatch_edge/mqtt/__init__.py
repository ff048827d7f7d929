"""Talks to the broker: the outbox goes out, and commands come in."""
