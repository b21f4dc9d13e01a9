"""Reads protocol files and `--set` values. Resolving them is up to `scoring.protocol`."""

import re
from collections.abc import Hashable, Iterable, Iterator, Mapping
from copy import deepcopy
from pathlib import Path
from typing import Any

import yaml

from tilescore.errors import InvalidProtocol


class _Loader(yaml.SafeLoader):
    """Safe YAML in which numbers mean what they look like, and no key is given twice."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Hashable, Any]:
        seen = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode):
                if key.value in seen:
                    raise yaml.MarkedYAMLError(
                        problem=f"{key.value} is given twice", problem_mark=key.start_mark
                    )
                seen.add(key.value)
        return super().construct_mapping(node, deep)


def _integer(loader: _Loader, node: yaml.ScalarNode) -> int | str:
    if ":" in node.value:  # YAML 1.1 reads 1:30 as 90
        return str(node.value)
    decimal = re.fullmatch(r"[-+]?\d+", node.value)
    return int(node.value) if decimal else loader.construct_yaml_int(node)


# YAML 1.1 reads 1e-3 and 090 as text, and an azimuth of 045 as octal 37.
_FLOAT = re.compile(r"[-+]?(\d+\.?\d*[eE][-+]?\d+|\.\d+([eE][-+]?\d+)?)$")
_Loader.add_implicit_resolver("tag:yaml.org,2002:float", _FLOAT, list("-+.0123456789"))
_Loader.add_implicit_resolver("tag:yaml.org,2002:int", re.compile(r"[-+]?\d+$"), list("-+0"))
_Loader.add_constructor("tag:yaml.org,2002:int", _integer)


def read_protocol(name_or_path: str | Path) -> str | dict[str, Any]:
    """A preset's name as it is, or a YAML file's keys. A file has an extension or a folder."""
    if isinstance(name_or_path, str) and not re.search(r"[./\\]", name_or_path):
        return name_or_path
    path = Path(name_or_path).expanduser()
    try:
        content = parse_yaml(path.read_bytes(), f"The protocol file {path}")
    except OSError as error:
        raise InvalidProtocol(
            f"The protocol file {path} cannot be read: {error.strerror}. "
            "Give a YAML file, or a name from `tilescore protocols`."
        ) from None
    if not isinstance(content, dict) or not all(isinstance(key, str) for key in content):
        raise InvalidProtocol(
            f"The protocol file {path} is not a list of `key: value` lines. "
            "Start it with one such as `extends: terrain-metric`."
        )
    for params in _naming_models(content.get("metrics")):
        params["model"] = path.parent / Path(params["model"]).expanduser()
    strata = content.get("strata")
    for stratum in strata.values() if isinstance(strata, dict) else ():
        if isinstance(stratum, dict) and "field" in stratum and isinstance(stratum.get("of"), str):
            stratum["of"] = path.parent / Path(stratum["of"]).expanduser()
    return content


def with_models(protocol: object, settings: Mapping[str, Any] | None) -> dict[str, Any]:
    """`settings`, with the protocol's metrics and the numbers of any NIQE model that they name.

    Files are read here, on the user's machine, since a server opens no path that it is sent.
    """
    settings = dict(settings or {})
    given = {**protocol, **settings} if isinstance(protocol, Mapping) else settings
    if any(_naming_models(given.get("metrics"))):
        from tilescore.datasets.pristine import read_model

        settings["metrics"] = deepcopy(given["metrics"])
        for params in _naming_models(settings["metrics"]):
            params |= read_model(Path(params.pop("model")).expanduser(), given.get("data_range"))
    return settings


def for_cutting(protocol: object, settings: Mapping[str, Any]) -> dict[str, Any]:
    """`settings` for scenes that are cut: pixels are pooled, unless the user says otherwise.

    A sliver along an edge would else weigh as much as a whole tile.
    """
    chosen = isinstance(protocol, Mapping) and "aggregate" in protocol
    return dict(settings) if chosen else {"aggregate": "micro", **settings}


def _naming_models(metrics: object) -> Iterator[dict[str, Any]]:
    """The options of each NIQE entry that gives its model as a path."""
    for entry in metrics if isinstance(metrics, list | tuple) else ():
        if isinstance(entry, dict) and entry.get("metric") == "niqe":
            params = entry.get("params")
            if isinstance(params, dict) and isinstance(params.get("model"), str | Path):
                yield params


def parse_settings(assignments: Iterable[str]) -> dict[str, Any]:
    """Settings from `KEY=VALUE` strings, whose values are YAML. The last of a key counts."""
    settings = {}
    for assignment in assignments:
        key, equals, value = assignment.partition("=")
        if not equals or not key.strip() or not value.strip():
            raise InvalidProtocol(
                f"The setting {assignment!r} is not KEY=VALUE. Write it as in pixel_size=1.0."
            )
        settings[key.strip()] = parse_yaml(value.strip(), f"The setting {assignment!r}")
    return settings


def parse_yaml(text: str | bytes, what: str) -> Any:
    """One YAML document. `what` starts the message if it is not one."""
    try:
        return yaml.load(text, _Loader)
    except yaml.MarkedYAMLError as error:
        line = f" on line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise InvalidProtocol(
            f"{what} is not valid YAML{line}: {error.problem}. "
            "Check its brackets and quotes, and indent with spaces."
        ) from None
    except yaml.YAMLError:
        raise InvalidProtocol(f"{what} is not plain UTF-8 text. Save it as UTF-8.") from None
    except (ValueError, RecursionError) as error:
        raise InvalidProtocol(f"{what} has a value that cannot be read: {error}.") from None
