"""A NumPy allocator (NEP 49) that reuses large blocks, for scoring inside somebody else's program.

It serves only the arrays that are made inside `pooled_arrays`, and gets its blocks from NumPy's
default allocator.
"""

import ctypes
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from threading import Lock
from typing import Any

from llvmlite.binding import add_symbol
from numba.types import CPointer, ExternalFunction, intp, void
from numpy._core import _multiarray_umath  # type: ignore[attr-defined]

from tilescore.backends.compiling import c_callback

SMALLEST_BYTES, LARGEST_BYTES = 64 << 10, 32 << 20
POOL_BYTES = 128 << 20
"""The most that stays allocated between calls."""
_SLOTS = 128
"""A pool is this many sizes, oldest first and padded with zeros, and then as many addresses."""

# NumPy calls malloc, calloc and free with the interpreter's lock held, which guards the pool.
_numpy_malloc = ExternalFunction("tilescore_numpy_malloc", intp(intp, intp))
_numpy_calloc = ExternalFunction("tilescore_numpy_calloc", intp(intp, intp, intp))
_numpy_realloc = ExternalFunction("tilescore_numpy_realloc", intp(intp, intp, intp))
_numpy_free = ExternalFunction("tilescore_numpy_free", void(intp, intp, intp))
_memset = ExternalFunction("memset", intp(intp, intp, intp))


def _size_class(size: int) -> int:
    """`size` rounded up by at most a quarter, so that arrays of similar sizes share blocks."""
    if not SMALLEST_BYTES <= size <= LARGEST_BYTES:
        return size
    step = SMALLEST_BYTES // 4
    while 8 * step < size:
        step *= 2
    return (size + step - 1) // step * step


def _pop(pool: Any, slot: int) -> Any:
    block = pool[_SLOTS + slot]
    for later in range(slot + 1, _SLOTS):
        pool[later - 1], pool[_SLOTS + later - 1] = pool[later], pool[_SLOTS + later]
    pool[_SLOTS - 1] = 0
    return block


def _reuse(pool: Any, size: int) -> Any:
    """A block of this size, or 0. The newest is the likeliest to be in the processor's cache."""
    if size >= SMALLEST_BYTES:
        for slot in range(_SLOTS - 1, -1, -1):
            if pool[slot] == size:
                return _pop(pool, slot)
    return 0


def _malloc(pool: Any, size: int) -> Any:
    block = _reuse(pool, _size_class(size))
    return block if block else _numpy_malloc(0, _size_class(size))


def _calloc(pool: Any, items: int, item_size: int) -> Any:
    size = _size_class(items * item_size)
    block = _reuse(pool, size)
    return _memset(block, 0, items * item_size) if block else _numpy_calloc(0, size, 1)


def _realloc(pool: Any, block: int, size: int) -> Any:
    return _numpy_realloc(0, block, _size_class(size))


def _free(pool: Any, block: int, size: int) -> None:
    if not (block and SMALLEST_BYTES <= size <= LARGEST_BYTES):
        _numpy_free(0, block, size)
        return
    size, used, held = _size_class(size), 0, 0
    while used < _SLOTS and pool[used]:
        used, held = used + 1, held + pool[used]
    while used == _SLOTS or held + size > POOL_BYTES:
        oldest = pool[0]
        _numpy_free(0, _pop(pool, 0), oldest)
        used, held = used - 1, held - oldest
    pool[used], pool[_SLOTS + used] = size, block


class _Handler(ctypes.Structure):
    """NumPy's `PyDataMem_Handler`, version 1."""

    _fields_ = (
        ("name", ctypes.c_char * 127),
        ("version", ctypes.c_uint8),
        *((name, ctypes.c_void_p) for name in ("pool", "malloc", "calloc", "realloc", "free")),
    )


_CAPSULE_NAME = b"mem_handler"
_SET_HANDLER, _DEFAULT_HANDLER = 304, 306
"""Positions in the table of NumPy's C API, which are part of its stable binary interface."""

_Address, _Object, _Text = ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p
_unwrap = ctypes.PYFUNCTYPE(_Address, _Object, _Text)(("PyCapsule_GetPointer", ctypes.pythonapi))
_wrap = ctypes.PYFUNCTYPE(_Object, _Address, _Text, _Address)(("PyCapsule_New", ctypes.pythonapi))
_numpy_api = ctypes.cast(_unwrap(_multiarray_umath._ARRAY_API, None), ctypes.POINTER(_Address))
_set_handler = ctypes.PYFUNCTYPE(_Object, _Object)(_numpy_api[_SET_HANDLER])
_building = Lock()


@cache
def _handler() -> object:
    default_capsule = _Object.from_address(_numpy_api[_DEFAULT_HANDLER]).value
    default = _Handler.from_address(_unwrap(default_capsule, _CAPSULE_NAME))
    for name in ("malloc", "calloc", "realloc", "free"):
        add_symbol(f"tilescore_numpy_{name}", getattr(default, name))
    callbacks = [
        c_callback(_malloc, intp(CPointer(intp), intp)),
        c_callback(_calloc, intp(CPointer(intp), intp, intp)),
        c_callback(_realloc, intp(CPointer(intp), intp, intp)),
        c_callback(_free, void(CPointer(intp), intp, intp)),
    ]
    pool = (ctypes.c_ssize_t * (2 * _SLOTS))()
    handler = _Handler(b"tilescore", 1, ctypes.addressof(pool), *(c.address for c in callbacks))
    # Arrays are freed until the interpreter's very end, so none of these may ever be.
    ctypes.pythonapi.Py_IncRef(_Object((handler, pool, callbacks, _CAPSULE_NAME)))
    return _wrap(ctypes.addressof(handler), _CAPSULE_NAME, None)


@contextmanager
def pooled_arrays() -> Iterator[None]:
    """Take the arrays that this thread makes in the block from the pool. They may outlive it."""
    with _building:
        handler = _handler()
    previous = _set_handler(handler)
    try:
        yield
    finally:
        _set_handler(previous)
