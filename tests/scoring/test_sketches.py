"""Pooled quantiles stay within 1% of the exact ones, from a state of bounded size."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.scoring.surfaces import stored, suite, tile
from tilescore.results.table import Key

POOLED = {"metrics": ["nmad", "le90"], "aggregate": "micro", "curves": []}
ERRORS = {
    "normal": lambda rng, size: rng.normal(size=size),
    "heavy tails": lambda rng, size: rng.standard_cauchy(size).clip(-1e4, 1e4),
    "whole metres": lambda rng, size: rng.normal(0, rng.uniform(1, 40), size).round(),
    "seams": lambda rng, size: rng.normal(rng.normal(0, 30), 1, size),
    "unlike spreads": lambda rng, size: rng.normal(0, 10 ** rng.uniform(-3, 2), size),
    "two modes": lambda rng, size: rng.normal(size=size) + 50 * (rng.random(size) < rng.random()),
    "mostly perfect": lambda rng, size: rng.normal(size=size) * (rng.random(size) < rng.random()),
}


@pytest.mark.parametrize("kind", ERRORS)
@given(seed=st.integers(0, 999), bias=st.sampled_from([0, 3, -500, 9000]), tiles=st.integers(2, 6))
def test_pooled_quantiles_are_within_a_hundredth(kind, seed, bias, tiles):
    rng, scoring = np.random.default_rng(seed), suite(**POOLED)
    errors = np.float32([bias + ERRORS[kind](rng, (40, 50)) for _ in range(tiles)])

    table = scoring.score(tile(str(n), prediction=e, reference=0 * e) for n, e in enumerate(errors))

    metrics, errors = scoring.summarize(stored(table)).metrics, errors.astype(float)
    nmad = 1.4826 * np.median(abs(errors - np.median(errors)))
    assert metrics["nmad"].value == pytest.approx(nmad, rel=0.01)
    assert metrics["le90"].value == pytest.approx(np.percentile(abs(errors), 90), rel=0.01)


def test_a_state_does_not_grow_with_its_tile():
    errors = np.random.default_rng(0).normal(500, 2, (1024, 1024))

    table = suite(**POOLED).score([tile(prediction=errors, reference=0 * errors)])

    assert len(table[Key("nmad")].states[""]["knots"].values) < 200
