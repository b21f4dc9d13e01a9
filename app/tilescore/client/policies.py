"""Reading a gate's policy."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tilescore.errors import InvalidProtocol
from tilescore.schemas.verdicts import InvalidPolicy, Policy

PolicySource = Policy | Mapping[str, Any] | str | Path


def read_policy(source: PolicySource) -> Policy:
    """The policy in a mapping, or in a YAML or JSON file."""
    if not isinstance(source, str | Path):
        return Policy.parse(source)
    from tilescore.datasets.protocols import parse_yaml

    try:
        return Policy.parse(parse_yaml(Path(source).read_bytes(), f"The policy {source}"))
    except InvalidProtocol as error:
        raise InvalidPolicy(str(error)) from None
    except OSError as error:
        raise InvalidPolicy(f"The policy {source} cannot be read: {error.strerror}.") from None
