"""References of each kind, honest but poor predictions of them, and misread good ones.

References are generated, or cut from the real rasters in `TILESCORE_SAMPLE_DATA`.
"""

import os
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
from scipy import ndimage

from benchmarks.harness import fractal
from tilescore.rasters import read_raster

SIDES = 32, 64, 64, 96, 128, 200
_REAL = {
    "terrain": ["mars-gale/reference/*", "srtm-tile/reference/*", "files/srtm_ref.tif"],
    "depth": ["nyu/reference/*"],
    "image": ["set5/reference/*", "landsat/reference/*", "files/cogeo.tif"],
    "classes": ["ade20k/reference/*"],
    "yes/no": ["ade20k/reference/*"],
}


@cache
def _real_rasters(kind):
    folder = os.environ.get("TILESCORE_SAMPLE_DATA")
    paths = (
        [path for own in _REAL[kind] for path in sorted(Path(folder).glob(own))] if folder else []
    )
    return [np.ma.getdata(read_raster(path).values) for path in paths]


def _cut(rng, kind, shape, bands):
    """A piece of a real raster, at one of three scales, or None if there is none to be had."""
    rasters = [
        raster
        for raster in _real_rasters(kind)
        if bands in (None, len(raster)) and min(np.subtract(raster.shape[1:], shape)) >= 0
    ]
    if not rasters:
        return None
    raster = rasters[rng.integers(len(rasters))]
    step = min(
        rng.integers(1, 4),
        *(whole // own for whole, own in zip(raster.shape[1:], shape, strict=True)),
    )
    raster = raster[:, ::step, ::step]
    top, left = (
        rng.integers(whole - own + 1) for whole, own in zip(raster.shape[1:], shape, strict=True)
    )
    piece = raster[:, top : top + shape[0], left : left + shape[1]]
    return piece if kind == "image" else piece[0]


def _field(rng, shape, beta=None):
    """From 0 to 1. It is part of a larger surface, so that it has a tilt."""
    surface = fractal(rng, (2 * shape[0], 2 * shape[1]), beta or rng.uniform(2.5, 4.5))
    surface = surface[: shape[0], : shape[1]]
    return (surface - surface.min()) / np.ptp(surface)


@dataclass
class Ground:
    """Makes references that could belong to one benchmark."""

    rng: np.random.Generator
    kind: str
    is_real: bool

    def __post_init__(self):
        rng = self.rng
        side = int(rng.choice(SIDES))
        self.shape = side, side if rng.random() < 0.7 else side * 4 // 3
        self.relief, self.level = 10 ** rng.uniform(0, 3.3), rng.choice([0, -0.5, 1, 5, -20])
        self.classes, self.bands = int(rng.integers(2, 9)), None
        self.is_sparse = rng.random() < 0.2

    def dense(self):
        rng, kind, shape = self.rng, self.kind, self.shape
        if self.is_real and (piece := _cut(rng, kind, shape, self.bands)) is not None:
            self.bands = len(piece) if kind == "image" else None
            if kind == "yes/no":
                return (piece == rng.choice(piece.ravel())).astype("u1")
            if kind == "depth":
                return np.where(piece, piece, piece.max() or 1000) / 1000
            return piece.astype(float) if kind == "terrain" else piece
        field = _field(rng, shape)
        if kind == "terrain":
            return (field + self.level) * self.relief
        if kind == "depth":
            return np.exp(field * rng.uniform(0.5, 3)) * rng.uniform(0.5, 3)
        if kind == "image":
            colours = [(field + rng.uniform(0.1, 1) * _field(rng, shape)) / 2 for _ in range(3)]
            return (np.array(colours) * rng.uniform(90, 255, (3, 1, 1))).astype("u1")
        shares = np.sort(rng.uniform(0.05, 0.95, self.classes - 1 if kind == "classes" else 1))
        return np.digitize(field, np.quantile(field, shares)).astype("u1")

    def measured(self, truth):
        """The reference as its benchmark has it."""
        if self.kind == "depth" and self.is_sparse:
            return np.where(self.rng.random(truth.shape) < 0.15, truth, 0)
        return truth


def _blur(values, sigma):
    return ndimage.gaussian_filter(values.astype(float), (0,) * (values.ndim - 2) + (sigma, sigma))


def _shift(ground, z):
    steps = ground.rng.integers(-z.shape[-1] // 8, z.shape[-1] // 8 + 1, 2)
    return ndimage.shift(z, (0,) * (z.ndim - 2) + tuple(steps), order=0, mode="nearest")


def _tilt(ground, z):
    plane = np.tensordot(ground.rng.normal(size=2), np.indices(z.shape[-2:]) - len(z[-1]) / 2, 1)
    return z + plane * z.std() * ground.rng.uniform(1, 20) / z.shape[-1]


def _blocks(ground, z):
    n, (rows, columns) = ground.rng.integers(2, 17), z.shape[-2:]
    return z[..., ::n, ::n].repeat(n, -2).repeat(n, -1)[..., :rows, :columns]


def _spikes(ground, z):
    hit = ground.rng.random(z.shape) < 10 ** ground.rng.uniform(-3.5, -1.5)
    return z + hit * ground.rng.normal(0, 30 * z.std(), z.shape)


def _speckle(ground, labels):
    wrong = ground.rng.random(labels.shape) < ground.rng.uniform(0.05, 0.9)
    return np.where(wrong, ground.rng.permutation(labels.ravel()).reshape(labels.shape), labels)


def _merge(ground, labels):
    first, second = ground.rng.choice(labels.ravel(), 2)
    return np.where(labels == first, second, labels)


def _misname(ground, labels):
    if ground.kind == "yes/no":
        return ndimage.binary_dilation(labels, iterations=ground.rng.integers(1, 12))
    return np.where(labels == ground.rng.choice(labels.ravel()), ground.rng.integers(150), labels)


_OF_VALUES = {
    "blurred": lambda g, z: _blur(z, g.rng.uniform(1, 16)),
    "noisy": lambda g, z: z + g.rng.normal(0, z.std() * g.rng.uniform(0.2, 3), z.shape),
    "biased": lambda g, z: z + g.rng.normal() * z.std(),
    "too flat": lambda g, z: z.mean() + (z - z.mean()) * g.rng.uniform(0.35, 0.8),
    "too steep": lambda g, z: z.mean() + (z - z.mean()) * g.rng.uniform(1.2, 2),
    "scaled": lambda g, z: z * g.rng.uniform(0.5, 2),
    "constant": lambda g, z: np.full(z.shape, z.mean() * g.rng.choice([0, 1, 1])),
    "unrelated": lambda g, z: g.dense(),
    "half invented": lambda g, z: (z + g.dense().astype(float)) / 2,
    "shifted": _shift,
    "tilted": _tilt,
    "blocky": _blocks,
    "spiky": _spikes,
}
_OF_IMAGES = {"colour cast": lambda g, z: z * g.rng.uniform(0.55, 1.6, (len(z), 1, 1))}
_OF_LABELS = {
    "unrelated": lambda g, labels: g.dense(),
    "constant": lambda g, labels: np.full_like(labels, g.rng.choice(labels.ravel())),
    "shifted": _shift,
    "blocky": _blocks,
    "speckled": _speckle,
    "merged": _merge,
    "misnamed": _misname,
}
HONEST = {
    "terrain": _OF_VALUES,
    "depth": _OF_VALUES,
    "image": _OF_VALUES | _OF_IMAGES,
    "classes": _OF_LABELS,
    "yes/no": _OF_LABELS,
}
"""Ways for a model to be poor, by kind."""


def saved(ground, values):
    """A prediction as a model's last step leaves it."""
    if ground.kind == "image":
        return np.rint(values).clip(0, 255).astype("u1")
    if ground.kind == "depth":
        return np.maximum(values, 0.01)
    return values if ground.kind == "terrain" else values.astype("u1")


def good(ground, truth):
    """The prediction of a decent model."""
    if ground.kind in ("classes", "yes/no"):
        return np.where(ground.rng.random(truth.shape) < 0.02, truth.max(), _blocks_of_two(truth))
    error = (_field(ground.rng, ground.shape, 3) - 0.5) * truth.std() / 2
    return saved(ground, _blur(truth, 1) + error)


def _blocks_of_two(labels):
    return labels[::2, ::2].repeat(2, 0).repeat(2, 1)[: len(labels), : labels.shape[1]]


def _filled(values, fill):
    return np.where(np.arange(len(values))[:, None] < 2, fill, values)


_FLIPPED = {"flipped": lambda values: values[..., ::-1, :], "mirrored": lambda v: v[..., ::-1]}
MISREAD = {
    "terrain": _FLIPPED
    | {
        "negated": lambda z: -z,
        "in feet": lambda z: z / 0.3048,
        "in kilometres": lambda z: z / 1000,
        "with fill": lambda z: _filled(z, -32768),
    },
    "depth": _FLIPPED
    | {"disparity": lambda z: 1 / z, "in millimetres": lambda z: z * 1000, "× 5": lambda z: z * 5},
    "image": _FLIPPED
    | {
        "bands reversed": lambda image: image[::-1],
        "from 0 to 1": lambda image: image / 255,
        "from −1 to 1": lambda image: image / 127.5 - 1,
        "16-bit": lambda image: image.astype("u2") * 257,
    },
    "classes": _FLIPPED | {"numbered from 1": lambda labels: labels + 1},
    "yes/no": _FLIPPED | {"inverted": lambda mask: 1 - mask, "logits": lambda m: 8.0 * m - 4},
}
"""Mistakes of convention, by kind."""
