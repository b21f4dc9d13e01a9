import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy._core.multiarray import get_handler_name

from tilescore.backends import allocator
from tilescore.backends.allocator import LARGEST_BYTES, POOL_BYTES, SMALLEST_BYTES, pooled_arrays

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux uses the allocator")


def pooled_sizes():
    handler = allocator._Handler.from_address(
        allocator._unwrap(allocator._handler(), allocator._CAPSULE_NAME)
    )
    return list(
        (np.ctypeslib.as_ctypes_type(np.intp) * allocator._SLOTS).from_address(handler.pool)
    )


def test_a_freed_block_is_reused_and_zeroed_on_request():
    with pooled_arrays():
        address = np.ones(100_000).ctypes.data
        zeros = np.zeros(99_999)

    assert (zeros.ctypes.data, zeros.any()) == (address, False)


def test_only_the_blocks_own_thread_uses_the_pool_and_only_within_it():
    before = get_handler_name()
    with pytest.raises(KeyError), ThreadPoolExecutor(1) as pool, pooled_arrays():
        raise KeyError(names := (get_handler_name(), pool.submit(get_handler_name).result()))

    assert (*names, get_handler_name()) == ("tilescore", before, before)


@pytest.mark.parametrize(("size", "count"), [(SMALLEST_BYTES, 300), (LARGEST_BYTES, 6)])
def test_the_pool_is_bounded(size, count):
    with pooled_arrays():
        arrays = [np.empty(size, np.uint8) for _ in range(count)]
    arrays.clear()

    assert pooled_sizes().count(size) == min(allocator._SLOTS, POOL_BYTES // size)
    assert sum(pooled_sizes()) <= POOL_BYTES


def test_an_impossible_array_is_a_memory_error():
    with pooled_arrays(), pytest.raises(MemoryError):
        np.zeros(2**62, np.uint8)


def test_live_arrays_never_share_memory_whatever_threads_make_resize_and_free():
    def churn(seed):
        rng, live = np.random.default_rng(seed), {}
        with pooled_arrays():
            for mark in range(1, 256):
                size, slot = int(2 ** rng.uniform(14, 20)), rng.integers(12)
                array = np.zeros(int(2 ** rng.uniform(14, 20)), np.uint8)
                assert not array.any()
                if mark % 3 == 0:
                    array.resize(size, refcheck=False)
                array[:], live[slot] = mark, (mark, array)
                assert all((values == expected).all() for expected, values in live.values())
        return len(live)

    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(churn, range(3))) == [12] * 3
