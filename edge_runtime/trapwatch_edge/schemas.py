"""JSON Schemas of the payloads. To write them anew: python -m trapwatch_edge.schemas docs/schemas"""

import json
import sys
from pathlib import Path
from typing import Any

from trapwatch_core.protocol.messages import COMMANDS, EVENTS, Command, Message, PhotoPiece, Snapshot, State

_DIALECT = {"$schema": "https://json-schema.org/draft/2020-12/schema"}


def schemas() -> dict[str, dict[str, Any]]:
    """By the last level of the topic."""
    models: list[type[Message]] = [*EVENTS, State, Snapshot, PhotoPiece]
    by_kind = {model.kind: model.model_json_schema() for model in models}
    by_kind[Command.kind] = COMMANDS.json_schema() | {"required": ["action"]}
    return {kind: _DIALECT | schema for kind, schema in by_kind.items()}


if __name__ == "__main__":
    for kind, schema in schemas().items():
        Path(sys.argv[1], f"{kind}.json").write_text(json.dumps(schema, indent=2) + "\n")
