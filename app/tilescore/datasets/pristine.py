"""Reads NIQE's pristine model from a user's file, or fits it to their good images."""

import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tilescore.datasets.folders import open_references
from tilescore.errors import InvalidInput, InvalidProtocol, NoDataRange
from tilescore.metrics.builtin.niqe import fit_pristine
from tilescore.rasters import read_raster


def read_model(path: Path, data_range: object) -> dict[str, Any]:
    """The `mean` and `covariance` in an .npz file, or of the images in a folder."""
    if path.is_dir():
        mean, covariance = fit_pristine(_images(path, data_range))
        return {"mean": mean.tolist(), "covariance": covariance.tolist()}
    try:
        with np.load(path) as file:
            mean, covariance = file["mu_pris_param"], file["cov_pris_param"]
    except (OSError, EOFError, KeyError, TypeError, ValueError, zipfile.BadZipFile) as error:
        raise InvalidProtocol(
            f"The NIQE model {path} cannot be read ({error}). Give an .npz file with the arrays "
            "mu_pris_param and cov_pris_param, or a folder of good images."
        ) from None
    return {"mean": mean.ravel().tolist(), "covariance": covariance.tolist()}


def _images(folder: Path, data_range: object) -> Iterator[tuple[NDArray[Any], float]]:
    with open_references(folder) as images:
        for path in (layers["reference"] for layers in images.tiles.values()):
            try:
                values = read_raster(path).colours()
            except InvalidInput as error:
                raise type(error)(f"{path}: {error}") from None
            white = 255 if values.dtype == np.uint8 else data_range
            if not isinstance(white, int | float) or white <= 0:
                raise NoDataRange(f"{path} is not 8-bit. Set `data_range` in the protocol.")
            yield np.ma.filled(values.astype(float), np.nan)[None], white
