"""Protocols: how to score. `resolve` turns a preset or a user's mapping into a complete one."""

import json
import math
from collections import Counter
from collections.abc import Mapping
from functools import cache, lru_cache
from importlib.resources import files
from typing import Annotated, Any, Literal, cast, get_args

import numpy as np
import yaml
from pydantic import AfterValidator, BeforeValidator, Field, NonNegativeInt, PositiveFloat

from tilescore.errors import InvalidProtocol, UnknownMetric, listed, suggestion
from tilescore.results import Aggregate, Side
from tilescore.scoring import registry
from tilescore.scoring.alignment import Align, Space
from tilescore.scoring.crop import Crop
from tilescore.scoring.encoding import Encoding, overridden
from tilescore.scoring.metric import Kind, Metric
from tilescore.scoring.scorer import Scorer
from tilescore.scoring.settings import Settings, explained
from tilescore.scoring.spec import MetricSpec, Name
from tilescore.scoring.stratum import MAX_STRATA, Stratum
from tilescore.scoring.total import TOTAL

MAX_METRICS = 256


def _both_axes(size: object) -> object:
    return size if isinstance(size, list | tuple) else (size, size)


def _above_the_horizon(sun: tuple[float, ...]) -> tuple[float, ...]:
    if not (0 <= sun[1] < 90 if len(sun) == 2 else sun[2] > 0):
        raise ValueError("the sun must be above the horizon, with an incidence from 0 to under 90°")
    return sun


Spacing = Annotated[float, Field(ge=1e-6, le=1e7)]
PixelSize = Annotated[tuple[Spacing, Spacing], BeforeValidator(_both_axes)]
Sun = Annotated[
    tuple[float, ...], Field(min_length=2, max_length=3), AfterValidator(_above_the_horizon)
]


class Protocol(Settings):
    """How a benchmark is scored."""

    extends: str | None = None
    """The preset that this protocol started from. Its settings have been copied in."""
    kind: Kind
    align: Align = "none"
    align_over: Literal["tile", "scene"] = "tile"
    """With one fit for a whole scene, seams between its tiles cost something."""
    resample: Literal["nearest", "bilinear", "cubic", "average"] | None = None
    """How to bring a prediction of another grid or size to the reference's, if at all."""
    coregister: bool = False
    """Find and remove a horizontal shift of the prediction."""
    encoding: Encoding = Encoding()
    """What the predictions' stored values mean. A run may override its keys."""
    reference_encoding: Encoding = Encoding()
    """What the references' stored values mean."""
    pixel_size: PixelSize | None = None
    """Metres per row and per column. Without it, each tile's own."""
    sun: Sun | None = None
    """Compass azimuth and incidence in degrees, or a vector: east, south, up."""
    crop: Crop | None = None
    modcrop: Annotated[int, Field(ge=1, le=1024)] = 1
    """Rows and columns beyond a multiple of this are left out, at the bottom and the right."""
    crop_border: NonNegativeInt = 0
    """Pixels left out along each edge."""
    depth_scale: PositiveFloat | None = None
    """Integer depths are metres times this, with 0 for missing."""
    min_depth: PositiveFloat = 1e-6
    max_depth: PositiveFloat | None = None
    data_range: Annotated[float, Field(ge=1e-6, le=1e12)] | Literal["type"] | None = None
    """White less black, or `type` for all of 8 or 16 bits. Only 8-bit references need none."""
    luma: Literal["exact", "rounded"] | None = None
    """Score colour images on their BT.601 luma."""
    quantize: bool = False
    """Clip and round a predicted image to its reference's type, as saving it would."""
    labels: Literal["binary", "classes"] = "binary"
    threshold: float = 0.5
    """A yes/no prediction says yes from this value."""
    classes: Annotated[int, Field(ge=1, le=65_536)] | None = None
    """How many classes there are. Labels outside them are then an error."""
    ignore_label: int | None = None
    """Reference pixels with this label are invalid, and predicting it is a miss."""
    min_coverage: float = Field(default=1.0, ge=0, le=1)
    """A run with any tile below this is not ranked."""
    aggregate: Aggregate | None = None
    """For the metrics that can pool that way and name none of their own."""
    rank_by: str = ""
    metrics: list[MetricSpec] = Field(min_length=1, max_length=MAX_METRICS)
    curves: list[MetricSpec] = Field(default_factory=list, max_length=MAX_METRICS)
    strata: dict[Name, Stratum] = Field(default_factory=dict, max_length=MAX_STRATA)
    """Divisions of the pixels, for each class of which the metrics are also given."""

    def __hash__(self) -> int:
        return hash((self.extends, self.align, self.pixel_size, self.sun, len(self.metrics)))

    @property
    def value_range(self) -> tuple[float, float]:
        """References are valid strictly between these, and predictions are clipped to them."""
        if self.kind != "depth":
            return -math.inf, math.inf
        return self.min_depth, self.max_depth or math.inf

    @property
    def has_preset_max_depth(self) -> bool:
        """Whether `max_depth` is a data set's own, and was not chosen to score a nearer part."""
        if not self.max_depth or self.extends not in _presets():
            return False
        return bool(self.max_depth == _preset(self.extends).get("max_depth"))

    @property
    def fits_scale(self) -> bool:
        """Whether predictions are relative: any positive multiple of one scores the same."""
        return self.align not in ("none", "shift")

    @property
    def fit_space(self) -> Space:
        """What a predicted depth is when it is aligned. Any other prediction counts as `depth`."""
        if (quantity := self.encoding.quantity) in ("depth", "disparity", "log_depth"):
            return quantity
        return "disparity" if self.align == "disparity" else "depth"

    @property
    def is_cropped(self) -> bool:
        """Whether any part of a tile may be left out."""
        return bool(self.crop or self.crop_border or self.modcrop > 1)

    @property
    def has_luma_side(self) -> bool:
        """Whether either side is stored as luma, so that the two may differ in their bands."""
        return "y" in (self.encoding.bands, self.reference_encoding.bands)

    @property
    def needs_black(self) -> bool:
        """Whether any score would change if both images were made brighter by the same amount."""
        bases = (spec.params.get("base") for spec in self.metrics)
        names = {spec.metric for spec in self.metrics}
        names |= {base.get("metric", "") for base in bases if isinstance(base, dict)}
        return bool(self.luma or names & {"ssim", "sam", "lpips", "niqe"})

    def encoding_of(self, side: Side) -> Encoding:
        """The encoding of one side."""
        return self.encoding if side == "prediction" else self.reference_encoding

    def side_of(self, layer: str) -> Side | None:
        """The side that a layer is, or that a metric's `inputs` make it."""
        if layer in ("prediction", "reference"):
            return "prediction" if layer == "prediction" else "reference"
        for side in get_args(Side) if layer not in ("mask", "ortho") else ():
            if any(spec.inputs.get(side) == layer for spec in self.metrics):
                return cast(Side, side)
        return None

    def is_predicted(self, layer: str) -> bool:
        """Whether a layer's role makes it the model's, and so lie where the prediction does."""
        if side := self.side_of(layer):
            return side == "prediction"
        bound = (spec.inputs.get("log_var", "log_var") for spec in self.metrics)
        return layer not in ("mask", "ortho") and layer in bound

    def with_encoding(self, encoding: Mapping[str, Any] | None) -> "Protocol":
        """The protocol for a run that gives keys of its own for the predictions' encoding."""
        if not encoding:
            return self
        merged = overridden(self.encoding.model_dump(), encoding)
        with explained("The encoding", "key", Encoding):
            protocol = self.model_copy(update={"encoding": Encoding.model_validate(merged)})
        _check_settings(protocol)
        return protocol

    def window(self, rows: int, columns: int) -> tuple[slice, slice] | None:
        """The part of a tile of this size that is scored, or None if the crop does not fit."""
        rows, columns = rows - rows % self.modcrop, columns - columns % self.modcrop
        kept = self.crop.window(rows, columns) if self.crop else (range(rows), range(columns))
        if kept is None or min(map(len, kept)) <= 2 * self.crop_border:
            return None
        down, across = (slice(k.start + self.crop_border, k.stop - self.crop_border) for k in kept)
        return down, across


_KINDS_OF_SETTING: dict[str, tuple[Kind, ...]] = {
    "align": ("elevation", "depth", "image"),
    **dict.fromkeys(("depth_scale", "min_depth", "max_depth"), ("depth",)),
    "coregister": ("elevation",),
    **dict.fromkeys(("luma", "quantize"), ("image",)),
    **dict.fromkeys(("labels", "threshold", "classes", "ignore_label"), ("mask",)),
}
_KINDS_OF_ENCODING: dict[str, tuple[Kind, ...]] = {
    "range": ("image",),
    "bands": ("image",),
    "labels": ("mask",),
    "quantity": ("depth", "mask"),
}
_QUANTITIES = {"depth": get_args(Space), "mask": ("labels", "probabilities", "logits")}


def presets() -> dict[str, str]:
    """Each preset's name and description."""
    return {name: preset["description"] for name, preset in _presets().items()}


def resolve(
    source: str | Mapping[str, Any] | Protocol,
    settings: Mapping[str, Any] | None = None,
    *,
    imports: bool = False,
) -> Protocol:
    """Complete and check a protocol: a preset's name or a mapping, overridden by `settings`.

    `imports` is for scoring in the user's own process: metrics may then be classes, instances or
    `package.module:Class`. Never allow it for a protocol that came from somebody else.
    """
    if isinstance(source, Protocol):
        if not settings:
            return source
        source = source.model_dump()
    given = {"extends": source} if isinstance(source, str) else source
    try:
        text = _ENCODER.encode(_over(given, settings or {}))
    except (TypeError, ValueError, RecursionError) as error:
        raise InvalidProtocol(f"The protocol cannot be read: {error}.") from None
    return _resolve(text, imports)


def metric_of(entry: object) -> Metric:
    """The metric that an entry of a protocol in the user's own process stands for."""
    with explained("The metric", "setting", MetricSpec):
        spec = MetricSpec.model_validate_json(_ENCODER.encode(entry))
    _import_paths(spec, allowed=True)
    return spec.build()


def _import_paths(spec: MetricSpec, *, allowed: bool) -> None:
    """Import the metrics that an entry names by path, the base of a wrapper included."""
    base = spec.params.get("base") if spec.metric in ("corrected", "uncertainty") else None
    for name in (spec.metric, base.get("metric") if isinstance(base, dict) else base):
        if isinstance(name, str) and ":" in name:
            registry.import_path(name, allowed=allowed)


@lru_cache(maxsize=64)
def _resolve(text: str, imports: bool) -> Protocol:
    given = json.loads(text)
    inherited = _preset(given["extends"]) if given.get("extends") is not None else {}
    with explained("The protocol", "setting", Protocol):
        protocol = Protocol.model_validate(_over(inherited, given))
    _check_settings(protocol)
    for spec in (*protocol.metrics, *protocol.curves):
        _import_paths(spec, allowed=imports)
        if spec.reduction == "none" and not imports:
            raise InvalidProtocol("Only Python gets maps from `reduction: none`. Use mean or sum.")
    specs, curves = _completed(protocol, are_curves=False), _completed(protocol, are_curves=True)
    names = [str(spec.name) for spec in specs] + [TOTAL] * any(spec.weight for spec in specs)
    if repeated := [
        name for name, uses in Counter(names + [str(c.name) for c in curves]).items() if uses > 1
    ]:
        raise InvalidProtocol(
            f"More than one metric is called {listed(repeated)}. Give each its own `name`."
        )
    rank_by = protocol.rank_by
    if rank_by not in names:
        if given.get("rank_by"):
            raise UnknownMetric(
                f"`rank_by` is {rank_by}, which the protocol does not score. "
                f"{suggestion(rank_by, names)}"
            )
        rank_by = names[0]
    return protocol.model_copy(update={"metrics": specs, "curves": curves, "rank_by": rank_by})


def _completed(protocol: Protocol, *, are_curves: bool) -> list[MetricSpec]:
    """The protocol's metrics or curves, with every default written out."""
    scorers = [
        Scorer(spec, protocol) for spec in (protocol.curves if are_curves else protocol.metrics)
    ]
    for scorer in scorers:
        if scorer.is_curve != are_curves:
            what = "curve" if scorer.is_curve else "metric"
            raise InvalidProtocol(f"{scorer.info.name} is a {what}. List it under `{what}s`.")
    return [scorer.spec for scorer in scorers]


def _check_settings(protocol: Protocol) -> None:
    for name, stratum in protocol.strata.items():
        if name in ("band", "class", "scene"):
            raise InvalidProtocol(
                f"Slices by `{name}` need no stratum. Give this one another name."
            )
        if stratum.of == "slope" and protocol.kind not in ("elevation", "depth"):
            raise InvalidProtocol(f"There are no slopes in {protocol.kind} data. Remove {name}.")
        if stratum.layer and protocol.is_predicted(stratum.layer):
            raise InvalidProtocol(f"A model cannot choose its own strata, as it would for {name}.")
    changed = protocol.model_dump(exclude_defaults=True, include=set(_KINDS_OF_SETTING))
    for name in changed:
        if protocol.kind not in _KINDS_OF_SETTING[name]:
            raise InvalidProtocol(f"`{name}` would do nothing to {protocol.kind}. Remove it.")
    if (idle := "classes" if protocol.labels == "binary" else "threshold") in changed:
        raise InvalidProtocol(f"`{idle}` would do nothing with `labels: {protocol.labels}`.")
    for name in ("encoding", "reference_encoding"):
        _check_encoding(protocol, name, getattr(protocol, name))
    if protocol.align_over == "scene":
        if protocol.align in ("none", "median"):
            raise InvalidProtocol(
                "`align_over: scene` needs an `align` of shift, affine or disparity."
            )
        if any(spec.inputs.keys() & {"prediction", "reference"} for spec in protocol.metrics):
            raise InvalidProtocol(
                "A scene has one fit, so no metric's `inputs` can replace a side."
            )
    if protocol.value_range[0] >= protocol.value_range[1]:
        raise InvalidProtocol("No depth is valid: `max_depth` must be above `min_depth`.")


def _check_encoding(protocol: Protocol, name: str, encoding: Encoding) -> None:
    for key, kinds in _KINDS_OF_ENCODING.items():
        if key in encoding.given and protocol.kind not in kinds:
            raise InvalidProtocol(
                f"`{key}` in `{name}` would do nothing to {protocol.kind}. Remove it."
            )
    quantities = _QUANTITIES.get(protocol.kind, ())
    if encoding.quantity and encoding.quantity not in quantities:
        raise InvalidProtocol(
            f"{encoding.quantity} is not a `quantity` of {protocol.kind}. "
            f"Choose from: {', '.join(quantities)}."
        )
    if encoding.bands == "y" and not protocol.luma:
        raise InvalidProtocol(f"`bands: y` in `{name}` needs a protocol that scores on `luma`.")
    is_soft = encoding.quantity in ("probabilities", "logits")
    if encoding.labels and is_soft and (encoding.has_colours or protocol.labels == "binary"):
        raise InvalidProtocol(f"These `labels` cannot apply to {encoding.quantity}, in `{name}`.")
    if encoding.labels and encoding.is_scaled and not is_soft:
        raise InvalidProtocol(f"`labels` in `{name}` are stored values, and take no `scale`.")
    if encoding.place and name == "reference_encoding":
        raise InvalidProtocol("A prediction is placed on its reference. Set `place` in `encoding`.")


@cache
def _presets() -> dict[str, dict[str, Any]]:
    text = files("tilescore.scoring").joinpath("presets.yaml").read_bytes()
    return dict(yaml.safe_load(text))


def _preset(name: object) -> dict[str, Any]:
    if not isinstance(name, str) or name not in _presets():
        raise InvalidProtocol(
            f"There is no preset called {name}. {suggestion(str(name), _presets())}"
        )
    own = {key: value for key, value in _presets()[name].items() if key != "description"}
    return _over(_preset(own["extends"]) if "extends" in own else {}, own)


def _over(base: Mapping[str, Any], settings: Mapping[str, Any]) -> dict[str, Any]:
    """`settings` laid over others. An encoding keeps the keys that they leave out."""
    merged = {**base, **settings}
    for key in ("encoding", "reference_encoding"):
        if isinstance(base.get(key), Mapping) and isinstance(settings.get(key), Mapping):
            merged[key] = overridden(base[key], settings[key])
    return merged


def _plain(value: object) -> object:
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, Encoding):
        return value.model_dump()
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    if isinstance(value, type) and issubclass(value, Metric):
        return registry.adopt(value)
    if isinstance(value, Metric):
        params = value.model_dump(mode="json")
        private = {} if "base" in params else value.__pydantic_private__ or {}
        rebuilt = type(value).model_validate(params).__pydantic_private__ or {}
        if any(not np.array_equal(own, rebuilt.get(name, np.nan)) for name, own in private.items()):
            raise TypeError(
                f"{type(value).__name__} holds state that is not an option, and would lose it. "
                "Declare it as a field, as in `tolerance: float = 1.0`"
            )
        return {"metric": registry.adopt(type(value)), "params": params}
    raise TypeError(f"a setting is a {type(value).__name__}, where text, numbers and lists belong")


_ENCODER = json.JSONEncoder(default=_plain)
