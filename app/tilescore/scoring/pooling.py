"""Parts: the plain numbers that a metric keeps of each tile, and how tiles' parts combine."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from tilescore.scoring.arrays import Array
from tilescore.scoring.metric import Combination, Parts

BANDS = "@bands"
"""The only key in the parts of a tile with named bands. Under it are each band's parts."""

Reductions = Mapping[str, Combination]


def combination(how: Reductions, name: str) -> Combination:
    """How a part combines. A bare score is averaged, and other parts summed, unless listed."""
    return how.get(name, "mean" if name == "score" else "sum")


@dataclass(frozen=True)
class Part:
    """One part of many tiles, end to end."""

    values: Array
    rows: Array
    """Each value's tile. A tile has one value unless the part is concatenated."""


@dataclass(frozen=True)
class Band:
    """The parts of the tiles that have one named band, or of all that have none."""

    rows: Array
    parts: dict[str, Part]

    @classmethod
    def of(cls, tiles: Mapping[int, Parts], how: Reductions) -> Self:
        """From each row's parts. Raises `KeyError` or `ValueError` if they are unlike."""
        band = cls(np.fromiter(tiles, np.int32), {})
        for name in next(iter(tiles.values())):
            entries = [parts[name] for parts in tiles.values()]
            if how.get(name) == "cat":
                lists = [entry if type(entry) is list else [entry] for entry in entries]
                values = np.array([value for own in lists for value in own])
                band.parts[name] = Part(values, band.rows.repeat([*map(len, lists)]))
            else:
                band.parts[name] = Part(np.array(entries), band.rows)
            if band.parts[name].values.dtype.hasobject:
                raise ValueError(f"its {name} does not fit in 64 bits")
        return band

    @classmethod
    def joined(cls, bands: Sequence[Self], places: Array) -> Self:
        """The tiles of all the bands in the order of their `places`, without those at −1."""

        def arranged(rows: list[Array]) -> tuple[Array, Array]:
            moved = places[np.concatenate(rows)]
            order = moved.argsort(kind="stable")[np.count_nonzero(moved < 0) :]
            return moved[order], order

        tiles = arranged([band.rows for band in bands])
        whole = cls(tiles[0], {})
        for name, first in bands[0].parts.items():
            parts = [band.parts[name] for band in bands]
            rows, order = (
                tiles if first.rows is bands[0].rows else arranged([p.rows for p in parts])
            )
            whole.parts[name] = Part(np.concatenate([p.values for p in parts])[order], rows)
        return whole

    def within(self, chosen: Array) -> "Band":
        """The tiles whose rows are `chosen`."""

        def cut(part: Part) -> Part:
            kept = chosen[part.rows]
            return Part(part.values[kept], part.rows[kept])

        parts = {name: cut(part) for name, part in self.parts.items()}
        return Band(self.rows[chosen[self.rows]], parts)

    def combined(self, how: Reductions) -> Parts:
        """The parts of all the tiles together, as numbers and arrays."""
        combined = {}
        for name, part in self.parts.items():
            way = combination(how, name)
            whole = part.values if way == "cat" else getattr(part.values, way)(axis=0)
            combined[name] = whole if whole.ndim else whole.item()
        return combined


def by_tile(batched: Parts, size: int) -> list[Parts | None]:
    """A batch's parts as plain numbers and lists; None for a tile where one is not finite."""
    rows = zip(*[_entries(name, part, size) for name, part in batched.items()], strict=True)
    return [dict(zip(batched, row, strict=True)) if _finite(row) else None for row in rows]


def as_arrays(parts: Parts, how: Reductions) -> Parts:
    """One tile's parts as `finalize` takes them: its lists, and all that is joined, as arrays."""
    if not how and list not in map(type, parts.values()):
        return parts
    return {
        name: np.atleast_1d(part) if type(part) is list or how.get(name) == "cat" else part
        for name, part in parts.items()
    }


def _entries(name: str, part: Any, size: int) -> list[Any]:
    """`part` as a list with one plain entry per tile. Entries may differ in length."""
    entries = [_plain(entry) for entry in part] if type(part) in (list, tuple) else _plain(part)
    if type(entries) is not list or len(entries) != size:
        raise ValueError(
            f"its {name} is shaped {np.shape(part)}, but needs one entry for each of {size} tile(s)"
        )
    return entries


def _plain(value: Any) -> Any:
    return value.tolist() if hasattr(value, "tolist") else value


def _finite(values: Sequence[Any]) -> bool:
    try:
        return all(map(math.isfinite, values))
    except TypeError:  # Some are lists.
        return all(_finite(own) if type(own) is list else math.isfinite(own) for own in values)
