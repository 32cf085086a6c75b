"""Older versions of the model file, rewritten as the current one. The schema then checks the result."""

from typing import Any

import msgspec


def from_version_1(text: bytes) -> bytes:
    """Version 1 gave only the kind of each input, and counted durations as numbers."""
    document = msgspec.json.decode(text)
    _upgrade_designs(document)
    return msgspec.json.encode(document)


def _upgrade_designs(value: Any) -> None:
    if isinstance(value, list) and value and isinstance(value[0], dict):
        for item in value:
            _upgrade_designs(item)
    elif isinstance(value, dict) and value.get("kind") == "matrix":
        # A matrix had one possible note, that X held dates.
        value["x"] = {"name": "X", "kind": "date" if value.pop("notes", None) else "number", "loose": True}
        value["y"] = {"name": "y", "kind": "number", "loose": True}
    elif isinstance(value, dict) and value.get("kind") == "formula" and isinstance(value.get("inputs"), list):
        value["inputs"] = [x | {"loose": True} if isinstance(x, dict) else x for x in value["inputs"]]
        value["response_inputs"] = []
    elif isinstance(value, dict):
        for item in value.values():
            _upgrade_designs(item)
