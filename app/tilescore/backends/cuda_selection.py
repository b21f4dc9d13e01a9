"""Order statistics on a GPU, by radix selection.

CuPy sorts the rows of a batch with one merge sort, which moves each value some thirty times.
This reads each four times.
"""

from typing import Any

import numpy as np
from numba import cuda

from tilescore.backends import cuda as drivers
from tilescore.backends.arrays import Array, namespace

THREADS = 512
_SIGN, _INFINITY, _ALL = 1 << 31, 0x7F800000, (1 << 32) - 1


def ranked(rows: Array, indices: Array) -> Array:
    """[n, rows]: the float32 that each index would find in its row if that were sorted."""
    xp = namespace(rows)
    selected: Array = xp.empty(indices.shape, np.uint32)
    bits, indices = xp.ascontiguousarray(rows).view(np.uint32), xp.ascontiguousarray(indices)
    select[indices.size, THREADS, drivers.stream(xp)](bits, indices, selected)
    return selected.view(np.float32)


@cuda.jit  # type: ignore[untyped-decorator]
def select(bits: Any, indices: Any, selected: Any) -> None:
    """A block to an index. It settles the value a byte at a time, from the highest."""
    which, row = divmod(np.int64(cuda.blockIdx.x), bits.shape[0])
    thread, threads = np.int64(cuda.threadIdx.x), np.int64(cuda.blockDim.x)
    counts = cuda.shared.array(256, np.int32)
    index, settled = np.int64(indices[which, row]), 0
    for shift in range(24, -8, -8):
        for byte in range(thread, 256, threads):
            counts[byte] = 0
        cuda.syncthreads()
        for place in range(thread, bits.shape[1], threads):
            # Integers that order as the floats do, with holes last.
            value_bits = np.int64(bits[row, place])
            key = (
                _ALL
                if value_bits & ~_SIGN > _INFINITY
                else value_bits ^ (_ALL if value_bits & _SIGN else _SIGN)
            )
            if key >> (shift + 8) == settled:
                cuda.atomic.add(counts, (key >> shift) & 255, 1)
        cuda.syncthreads()
        byte = 0
        while byte < 255 and index >= counts[byte]:
            index, byte = index - counts[byte], byte + 1
        settled = settled << 8 | byte
        cuda.syncthreads()
    if thread == 0:
        selected[which, row] = settled ^ (_SIGN if settled & _SIGN else _ALL)
