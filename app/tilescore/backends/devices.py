"""Where scoring runs, and how arrays get there and back."""

import logging
import os
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from importlib import import_module
from typing import Any

import numpy as np

from tilescore.backends.arrays import Array, low_frequencies, on_host
from tilescore.errors import InvalidInput, NoGpu

_log = logging.getLogger(__name__)


class Device:
    """The CPU, and what any device does."""

    name = "cpu"
    description = "the CPU"
    batch_values = 512 * 512
    """Same-shaped tiles are batched up to this many values: here, what fits the cache."""

    def stack(self, layers: Sequence[Array]) -> Array:
        """Host arrays of one shape and type, as a batch. It may be the caller's own array."""
        values = np.ascontiguousarray(layers[0][None]) if len(layers) == 1 else np.stack(layers)
        return values if values.flags.aligned else values.copy()

    def fetch(self, results: Iterable[dict[str, Any]]) -> None:
        """Replace the device's arrays in each dict by the host's."""

    def shrink_batches(self, failed_values: int) -> None:
        """Take smaller batches from now on, after one of this size ran out of memory."""


class Cuda(Device):
    """The first GPU that this process can see."""

    name = "cuda"
    _BYTES_PER_VALUE = 192
    """A generous bound on what the terrain suite holds at once, sorting included."""
    _MOST_VALUES = 128 * 512 * 512
    """Enough to fill any card. More would only delay the first results."""

    def __init__(self) -> None:
        self._cupy, self._cupyx = import_module("cupy"), import_module("cupyx")
        runtime = self._cupy.cuda.runtime
        self.description = runtime.getDeviceProperties(runtime.getDevice())["name"].decode()
        self.batch_values = min(runtime.memGetInfo()[0] // self._BYTES_PER_VALUE, self._MOST_VALUES)
        self._copiers = ThreadPoolExecutor(min(os.cpu_count() or 1, 8), "tilescore-pin")
        self._self_test()

    def _self_test(self) -> None:
        """Touch each library that scoring needs, so that a broken one shows now."""
        from tilescore.backends.selection import deviations, percentiles

        values = self.stack([np.array([[[4, 3], [1, 2]]], np.float32)])
        low_frequencies(values @ values, 1)
        sums = deviations(values.shape, self._cupy.sort(values), np.float32(0))
        if [*sums.sums[0].tolist(), *percentiles(values, sums.count, [50])[0].tolist()] != [
            10,
            2.5,
        ]:
            raise RuntimeError("a test kernel gave a wrong number")

    def stack(self, layers: Sequence[Array]) -> Array:
        # One thread copies more slowly than the bus carries. CuPy keeps the pinned block in use
        # until the transfer, which it does not wait for, has ended.
        pinned = self._cupyx.empty_pinned((len(layers), *layers[0].shape), layers[0].dtype)
        list(self._copiers.map(np.copyto, pinned, layers))
        values: Array = self._cupy.asarray(pinned)
        return values

    def fetch(self, results: Iterable[dict[str, Any]]) -> None:
        places = [
            (parts, name) for parts in results for name, part in parts.items() if not on_host(part)
        ]
        if places:
            arrays = [parts[name] for parts, name in places]
            joined = self._cupy.concatenate([a.ravel() for a in arrays], dtype=float).get()
            pieces = np.split(joined, np.cumsum([a.size for a in arrays[:-1]], dtype=int))
            for (parts, name), array, piece in zip(places, arrays, pieces, strict=True):
                parts[name] = piece.reshape(array.shape).astype(array.dtype)

    def shrink_batches(self, failed_values: int) -> None:
        self.batch_values = min(self.batch_values, failed_values // 2)
        self._cupy.fft.config.get_plan_cache().clear()  # Each plan holds a batch's work area.
        self._cupy.get_default_memory_pool().free_all_blocks()


CPU = Device()


@cache
def choose(choice: str) -> Device:
    """`cpu`; `cuda`, or an error that says why not; or `auto`, a GPU if one works."""
    if choice not in ("auto", "cpu", "cuda"):
        raise InvalidInput(f"There is no device called {choice}. Use auto, cpu or cuda.")
    if choice == "cpu":
        return CPU
    gpu = _gpu()
    if isinstance(gpu, Device):
        _log.info("Scoring on %s.", gpu.description)
        return gpu
    if choice == "cuda":
        raise NoGpu(f"No GPU can be used: {gpu} Or score with --device cpu.")
    return CPU


@cache
def _gpu() -> Device | str:
    """The GPU, or the reason why there is none."""
    try:
        return Cuda()
    except ModuleNotFoundError as error:
        return f"{error.name} is not installed. Install tilescore[gpu]."
    except Exception as error:  # Drivers and libraries fail in many ways, each its own type.
        cause = " ".join(str(error).split())[:300].rstrip(".")
        return f"{type(error).__name__}: {cause}. Check the NVIDIA driver with nvidia-smi."
