"""The CUDA drivers: the same kernels, a thread to a few pixels.

The drivers are written out as text for each kernel's arguments, because plain `cuda.jit` has no
loop over a tuple of mixed types, and its extension API is not stable.
"""

import math
from functools import cache
from typing import Any

import numpy as np
from numba import cuda

from tilescore.backends.arrays import Array, on_host, padded_index
from tilescore.backends.compiling import inline
from tilescore.backends.formula import Formula, PixelFunction

THREADS = 256
"""In a block. A power of two."""
PIXELS_PER_THREAD = 16
"""Few enough that a thread's float32 sums stay accurate."""

_DEFAULT_STREAM = 1
"""CUDA's explicit name for it. DLPack, by which Numba takes arrays, forbids 0."""

# Kernels are queued on CuPy's own stream, whose order is all the waiting that they need.
cuda.config.CUDA_ARRAY_INTERFACE_SYNC = False
cuda.config.CUDA_LOW_OCCUPANCY_WARNINGS = False

_DRIVER = """
def drive(bands, height, width, blocks, {parameters}):
    plane, block = divmod(np.int64(cuda.blockIdx.x), blocks)
    tile, band = divmod(plane, bands)
    thread = np.int64(cuda.threadIdx.x)
    {before}
    for index in range(block * THREADS + thread, height * width, blocks * THREADS):
        y = np.int64(np.uint32(index) // np.uint32(width))
        x = index - y * width
        values = pixel(y, {column}, {arguments})
        {each}
    {after}
"""
_STORE = "out{k}[tile, band, y, x] = values[{k}]"
_ADD = "sum{k} += {term} if values[0] == values[0] else number(0)"
# A tree in shared memory and no atomics, so that sums come out the same every time.
_REDUCE = """shared[thread] = sum{k}
    reduce(shared, thread)
    if thread == 0:
        out0[{k}, tile, band * blocks + block] = shared[0]"""


@cuda.jit(device=True)  # type: ignore[untyped-decorator]
def _reduce(shared: Any, thread: int) -> None:
    half = cuda.blockDim.x // 2
    while half:
        cuda.syncthreads()
        if thread < half:
            shared[thread] += shared[thread + half]
        half //= 2
    cuda.syncthreads()


def _share(index: int, dimensions: int) -> str:
    """One band's share of an argument, as `kernel` describes it."""
    name = f"given{index}"
    places = f"tile % {name}.shape[0]" + f", band % {name}.shape[1]" * (dimensions == 4)
    return f"{name}[{places}]" if dimensions else name


@cache
def driver(
    pixel: PixelFunction,
    outputs: tuple[type, ...],
    dimensions: tuple[int, ...],
    rows: int = 0,
    *,
    summing: bool = False,
    sourced: bool = False,
) -> Any:
    """The CUDA kernel that runs `pixel` on arguments of these dimensions.

    It takes the bands, rows, columns and blocks of a plane; its outputs; `rows` maps of column
    sums, or, if `sourced`, the column to read for each that it writes; and then the arguments.
    """
    inline(pixel)
    given = range(len(dimensions))
    before = [f"share{index} = {_share(index, dimensions[index])}" for index in given]
    arguments = [f"share{index}" for index in given]
    if rows:
        arguments.insert(0, "(" + "".join(f"rows{k}[tile, band, y], " for k in range(rows)) + ")")
    if summing:
        terms = [*(f"number(values[{k}])" for k in range(len(outputs))), "number(1)"]
        before += ["shared = cuda.shared.array(THREADS, np.float64)"]
        before += [f"sum{k} = number(0)" for k in range(len(terms))]
        each = [_ADD.format(k=k, term=term) for k, term in enumerate(terms)]
        after = [_REDUCE.format(k=k) for k in range(len(terms))]
    else:
        each, after = [_STORE.format(k=k) for k in range(len(outputs))], []
    parameters = [f"out{k}" for k in range(1 if summing else len(outputs))]
    parameters += [f"rows{k}" for k in range(rows)] + ["source"] * sourced
    text = _DRIVER.format(
        parameters=", ".join([*parameters, *(f"given{index}" for index in given)]),
        before="\n    ".join(before),
        column="np.int64(source[0, x])" if sourced else "x",
        arguments=", ".join(arguments),
        each="\n        ".join(each),
        after="\n    ".join(after),
    )
    names: dict[str, Any] = {"__name__": __name__, "cuda": cuda, "np": np, "THREADS": THREADS}
    names |= {"pixel": pixel, "reduce": _reduce, "number": outputs[0]}
    exec(text, names)
    return cuda.jit(names["drive"])


class Runner:
    """Runs one kernel on the arrays of `xp`. Nothing here waits for the device."""

    def __init__(self, kernel: Formula, xp: Any) -> None:
        self._kernel, self._xp = kernel, xp

    def sum(self, shape: tuple[int, ...], arguments: tuple[Any, ...]) -> Array:
        """[outputs + 1, tiles, bands]: each output's sum, then the count of pixels."""
        outputs = len(self._kernel.outputs) + 1
        partial = self._xp.zeros((outputs, shape[0], shape[1] * _blocks(shape)))
        self._run(shape, arguments, (partial,), summing=True)
        totals: Array = partial.reshape(outputs, *shape[:2], _blocks(shape)).sum(axis=3)
        return totals

    def map(self, shape: tuple[int, ...], arguments: tuple[Any, ...]) -> tuple[Array, ...]:
        """Each output at every position."""
        maps = tuple(self._xp.empty(shape, dtype) for dtype in self._kernel.outputs)
        self._run(shape, arguments, maps, summing=False)
        return maps

    def _run(
        self,
        shape: tuple[int, ...],
        arguments: tuple[Any, ...],
        out: tuple[Any, ...],
        summing: bool,
    ) -> None:
        if 0 in shape:
            return
        kernel, xp = self._kernel, self._xp
        arguments = tuple(
            xp.ascontiguousarray(xp.asarray(a)) if a.ndim or not on_host(a) else a
            for a in arguments
        )
        dimensions = tuple(a.ndim for a in arguments)
        rows: tuple[Array, ...] = ()
        if kernel.columns:
            wider = *shape[:3], shape[3] + kernel.reach
            rows = tuple(xp.empty(wider, dtype) for dtype in kernel.row_types)
            edge = kernel.edge
            source = [xp.asarray(padded_index(shape[3], kernel.reach // 2, edge))] if edge else []
            columns = driver(kernel.columns, kernel.row_types, dimensions, sourced=bool(edge))
            launch(columns, xp, wider, (*rows, *source, *arguments))
        pixels = driver(kernel.pixel, kernel.outputs, dimensions, len(rows), summing=summing)
        launch(pixels, xp, shape, (*out, *rows, *arguments))


def launch(compiled: Any, xp: Any, shape: tuple[int, ...], arguments: tuple[Any, ...]) -> None:
    """Queue a driver over every band of every tile."""
    blocks = _blocks(shape)
    compiled[shape[0] * shape[1] * blocks, THREADS, stream(xp)](*shape[1:], blocks, *arguments)


def stream(xp: Any) -> Any:
    """CuPy's current stream, which the caller may have changed, as Numba's."""
    return _external_stream(xp.cuda.get_current_stream().ptr or _DEFAULT_STREAM)


_external_stream = cache(cuda.external_stream)


def _blocks(shape: tuple[int, ...]) -> int:
    return math.ceil(shape[2] * shape[3] / (THREADS * PIXELS_PER_THREAD))
