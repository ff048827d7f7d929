"""Errors that a user can act on."""

from pydantic import ValidationError


class TrapwatchError(Exception):
    """The message is one line that names the cause. The command prints it with no traceback."""


class PhotoError(TrapwatchError):
    """One photo cannot be used; a batch reports it and goes on."""


def explain(error: ValidationError) -> str:
    """Say in one line which keys are wrong, and how."""
    problems = []
    for problem in error.errors():
        key = ".".join(str(part) for part in problem["loc"])
        reason = "unknown key" if problem["type"] == "extra_forbidden" else problem["msg"]
        reason = reason.removeprefix("Value error, ")
        problems.append(f"{key}: {reason}" if key else reason)
    return "; ".join(problems)
