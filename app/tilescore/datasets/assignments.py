"""Reads an encoding as it is written on a command line or in a URL."""

from collections.abc import Iterable
from typing import Any

from pydantic_core import from_json, to_json

from tilescore.datasets.protocols import parse_settings, parse_yaml
from tilescore.errors import InvalidProtocol


def parse_encoding(parts: Iterable[str]) -> dict[str, Any]:
    """An encoding's keys as JSON data, from parts that are `KEY=VALUE` or a whole JSON object.

    Values are YAML. Codes to `accept` add up, and of any other key the last counts.
    """
    encoding: dict[str, Any] = {}
    for part in parts:
        keys = _keys(part.strip())
        if "accept" in keys and "accept" in encoding:
            keys["accept"] = [*_listed(encoding["accept"]), *_listed(keys["accept"])]
        encoding |= keys
    return encoding


def _keys(part: str) -> dict[str, Any]:
    # YAML's anchors would let a short text stand for a huge value, and no encoding has an `&`.
    if "&" in part or not (part.startswith("{") or "=" in part):
        raise InvalidProtocol(
            f"The encoding {part[:80]!r} is not KEY=VALUE. Give one key at a time, as in bands=bgr."
        )
    what = f"The encoding {part[:80]!r}"
    keys = parse_yaml(part, what) if part.startswith("{") else parse_settings([part])
    try:
        return dict(from_json(to_json(keys)))
    except ValueError:
        raise InvalidProtocol(f"{what} may hold only text, numbers, lists and tables.") from None


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]
