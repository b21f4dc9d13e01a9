"""Binds the parameters of a metric's stages to layers."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from types import UnionType
from typing import Any, Literal, Union, get_args, get_origin, get_type_hints

from tilescore.backends.arrays import Array
from tilescore.batches.batch import Bands, Batch, Layer, shared, true_values
from tilescore.batches.strata import slope_codes
from tilescore.batches.validity import SIDES, stacked_mask
from tilescore.errors import InvalidMetric, InvalidProtocol, suggestion
from tilescore.metrics.base import Metric

CORE = (*SIDES, "mask")
"""The inputs that come from the batch itself, in the order of `true_values`."""

Form = Literal["array", "mapping", "layer", "batch"]


@dataclass(frozen=True)
class Parameter:
    """One input of a stage."""

    name: str
    form: Form
    optional: bool


class Inputs:
    """Where each input of one metric comes from."""

    def __init__(
        self, metric: Metric, rebound: Mapping[str, str], slope: tuple[float, float] | None = None
    ) -> None:
        self.slope, self._is_pixelwise = slope, metric.pixelwise
        self._stages = {
            name: (getattr(metric, name), _parameters(getattr(metric, name)))
            for name in ("pointwise", "calculate_score")
            if hasattr(metric, name)
        }
        _check(type(metric).__name__, {name: own for name, (_, own) in self._stages.items()})
        parameters = [p for _, own in self._stages.values() for p in own]
        self.takes_batch = any(p.form == "batch" for p in parameters)
        self.joins_bands = any(p.form == "mapping" for p in parameters)
        others = [p for p in parameters if p.name not in CORE and p.form != "batch"]
        names = [*CORE, *(p.name for p in others)]
        if unknown := rebound.keys() - set(names):
            raise InvalidProtocol(
                f"{type(metric).__name__} has no input {min(unknown)}. "
                f"{suggestion(min(unknown), dict.fromkeys(names))}"
            )
        self.layers = {name: rebound.get(name, name) for name in names}
        """The layer behind each input."""
        self.required = {self.layers[p.name] for p in others if not p.optional}
        self.required |= {self.layers[name] for name in CORE} - set(CORE)
        """The layers, beside prediction and reference, that every tile must have."""
        self.of_benchmark = {self.layers["reference"], self.layers["mask"]} - set(CORE)
        """Those that decide what is right, and so cannot come from a model."""
        self._masked_by = tuple({self.layers[p.name] for p in others if p.form != "layer"})
        self._core = tuple(self.layers[name] for name in CORE)

    def sees_holes(self, stage: str) -> bool:
        """Whether `stage` is told which pixels are invalid."""
        return any(p.name == "mask" or p.form == "batch" for p in self._stages[stage][1])

    def view(self, batch: Batch) -> Batch:
        """The batch as this metric sees it: with its own layers, and only the pixels it counts."""
        if self._core == CORE and not (self._masked_by or self.slope):
            return batch
        *sides, mask = self._core
        # A metric that looks at a tile as a whole can leave pixels out only as holes.
        chooses = mask != "mask" and self._is_pixelwise
        view = _view(batch.parent or batch, (*sides, "mask" if chooses else mask), self._masked_by)
        if chooses or self.slope:
            view = _chosen(view, mask if chooses else None, self.slope)
        return view if batch.selected is None else view.selection(batch.selected)

    @property
    def chooses_pixels(self) -> bool:
        """Whether the metric is narrowed to a range of slopes, or to a mask of its own."""
        return bool(self.slope) or self._core[2] != "mask"

    def call(self, stage: str, views: Bands) -> Any:
        """Run one stage."""
        method, parameters = self._stages[stage]
        view = next(iter(views.values()))
        arguments: dict[str, object] = {}
        for parameter in parameters:
            name = parameter.name
            if parameter.form == "batch":
                arguments[name] = view
            elif name not in CORE and self.layers[name] not in view.tiles[0].layers:
                continue
            elif parameter.form == "layer":
                arguments[name] = view.layer(self.layers[name])
            elif parameter.form == "array":
                arguments[name] = self._array(view, name)
            elif "" in views:
                whole = self._array(view, name)
                bands = range(whole.shape[1])
                arguments[name] = {str(band + 1): whole[:, band : band + 1] for band in bands}
            else:
                arguments[name] = {band: self._array(own, name) for band, own in views.items()}
        return method(**arguments)

    def _array(self, view: Batch, name: str) -> Array:
        """A copy, so that a metric that works in place cannot change another's score."""
        if name in CORE:
            return true_values(view)[CORE.index(name)].copy()
        return _filled(view, self.layers[name]).copy()


def _parameters(method: Callable[..., object]) -> list[Parameter]:
    try:
        hints = get_type_hints(method)
    except NameError as error:
        raise InvalidMetric(
            f"The annotations of {method.__qualname__} cannot be read: {error}. "
            "Import what they name at the top of its module."
        ) from None
    parameters = []
    for name, parameter in inspect.signature(method).parameters.items():
        variadic = parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
        if name not in hints or variadic:
            raise InvalidMetric(
                f"The input `{name}` of {method.__qualname__} is not an annotated parameter. "
                f"Write it as `{name}: tilescore.Array`."
            )
        optional = parameter.default is not parameter.empty
        parameters.append(Parameter(name, _form(hints[name]), optional))
    return parameters


def _form(hint: Any) -> Form:
    for option in get_args(hint) if get_origin(hint) in (Union, UnionType) else [hint]:
        origin = get_origin(option) or option
        if origin in (Batch, Layer):
            return "batch" if origin is Batch else "layer"
        if isinstance(origin, type) and issubclass(origin, Mapping):
            return "mapping"
    return "array"


def _check(metric: str, stages: Mapping[str, list[Parameter]]) -> None:
    for parameter in stages.get("pointwise", []):
        if parameter.name == "mask":
            raise InvalidMetric(
                f"{metric}.pointwise takes `mask`, but maps are masked for it. "
                "Remove the parameter, or use it in `calculate_score`."
            )
        if parameter.form == "mapping":
            raise InvalidMetric(
                f"{metric}.pointwise takes a mapping, but bands of different sizes have no one "
                "map. Write `calculate_score` instead."
            )
    forms = {parameter.form for parameter in stages.get("calculate_score", [])}
    if "mapping" in forms and len(forms) > 1:
        raise InvalidMetric(
            f"{metric}.calculate_score takes some inputs as mappings of bands. Annotate all so."
        )


@shared
def _view(batch: Batch, core: tuple[str, ...], masked_by: tuple[str, ...]) -> Batch:
    *sides, mask = core
    if tuple(sides) != SIDES:
        tiles = []
        for tile in batch.tiles:
            swapped = {side: tile.layers[name] for side, name in zip(SIDES, sides, strict=True)}
            tiles.append(replace(tile, layers={**tile.layers, **swapped}))
        batch = Batch.of(batch.protocol, tiles, batch.source.device)
    if mask != "mask":
        batch = batch.within(stacked_mask(batch.source, mask))
    for name in masked_by:
        if name in batch.tiles[0].layers:
            batch = batch.within(batch.has_value(name))
    return batch


@shared
def _chosen(batch: Batch, mask: str | None, slope: tuple[float, float] | None) -> Batch:
    """A stratum of one class."""
    if slope:
        batch = batch.selection(batch.xp.asarray(slope_codes(batch, slope) == 0))
    return batch.selection(stacked_mask(batch.source, mask)) if mask else batch


@shared
def _filled(batch: Batch, name: str) -> Array:
    """A layer with 0 wherever the pixel is not scored."""
    values, mask = batch.layer(name).values, true_values(batch)[2]
    scored = mask if mask.shape == values.shape else mask.any(1, keepdims=True)
    filled: Array = batch.xp.where(scored, values.astype(float), 0)
    return filled
