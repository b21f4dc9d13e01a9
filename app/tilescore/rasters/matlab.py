"""Reads the one raster in a MATLAB file: version 5 to 7 with SciPy, and 7.3 with h5py."""

import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.io import matlab

from tilescore.errors import InvalidInput, NotARaster, listed
from tilescore.rasters.arrays import array_header, from_array
from tilescore.rasters.raster import (
    Header,
    Raster,
    check_size,
    damaged,
    decoded_type,
    undeclared_fill,
    with_holes,
)

_TYPES = {"double": "f8", "single": "f4", "logical": "?"} | {
    name: name for bits in (8, 16, 32, 64) for name in (f"int{bits}", f"uint{bits}")
}


def read_header(path: Path) -> Header:
    """Decodes no variable."""
    with _guarded():
        return _chosen(path)[1]


def read_raster(path: Path) -> Raster:
    """The variable with its axes as MATLAB shows them, arranged as any array is."""
    with _guarded():
        name, header = _chosen(path)
        stored = _load(path, name)
    decoded_type(stored.dtype)  # Complex numbers have the class of real ones.
    # Whole numbers are stored in the smallest type that holds them, whatever their class.
    values = np.ascontiguousarray(from_array(stored).values, header.dtype)
    return Raster(with_holes(values, undeclared_fill(values)), header)


def _chosen(path: Path) -> tuple[str, Header]:
    variables = _variables(path)
    numeric = [variable for variable in variables if variable[2] in _TYPES]
    rasters = [variable for variable in numeric if sum(n > 1 for n in variable[1]) >= 2]
    if len(rasters := rasters or (numeric if len(variables) == 1 else [])) != 1:
        names = listed(name for name, _, _ in rasters or variables) or "nothing"
        raise NotARaster(
            f"The MATLAB file holds {len(rasters) or 'no'} numeric arrays that could be the raster "
            f"(it has {names}). Save the one that is meant in a file of its own."
        )
    [(name, shape, matlab_class)] = rasters
    header = array_header(shape, np.dtype(_TYPES[matlab_class]), "MATLAB")
    check_size(header.shape, path)
    return name, header


def _variables(path: Path) -> list[tuple[str, tuple[int, ...], str]]:
    """Each one's name, shape and class."""
    if not _is_hdf5(path):
        return list(matlab.whosmat(str(path), appendmat=False))
    import h5py

    with h5py.File(path, locking=False) as file:
        return [
            (name, item.shape[::-1], np.bytes_(item.attrs.get("MATLAB_class", "")).decode())
            if isinstance(item, h5py.Dataset) and not item.attrs.get("MATLAB_empty")
            else (name, (), "")
            for name, item in file.items()
            if not name.startswith("#")
        ]


def _load(path: Path, name: str) -> NDArray[Any]:
    if not _is_hdf5(path):
        return np.asarray(matlab.loadmat(str(path), appendmat=False, variable_names=[name])[name])
    import h5py

    with h5py.File(path, locking=False) as file:
        return np.asarray(file[name]).T  # HDF5 lists MATLAB's axes in reverse.


def _is_hdf5(path: Path) -> bool:
    return bool(matlab.matfile_version(str(path), appendmat=False)[0] == 2)


@contextmanager
def _guarded() -> Iterator[None]:
    try:
        yield
    except InvalidInput:
        raise
    except (matlab.MatReadError, zlib.error, OSError, LookupError, TypeError, ValueError) as error:
        raise damaged("MATLAB", error) from None
