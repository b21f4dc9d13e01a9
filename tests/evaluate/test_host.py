"""What importing tilescore and scoring do to the program that they are part of."""

import platform
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from threading import Event

import numpy as np
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

from tilescore.evaluation.offline import score_files

# An untuned glibc maps a block of 16 MiB by itself, and `hblks` counts such blocks.
START = """
import ctypes, gc, resource, signal, sys
import numpy as np
libc = ctypes.CDLL(None)
class Info(ctypes.Structure):
    _fields_ = [(name, ctypes.c_int) for name in "a b c hblks d e f g h i".split()]
libc.mallinfo.restype = Info
def is_malloc_tuned():
    before = libc.mallinfo().hblks
    libc.malloc(16 << 20)
    return libc.mallinfo().hblks == before
def settings():
    handlers = [signal.getsignal(number) for number in signal.valid_signals()]
    allocator = np._core.multiarray.get_handler_name()
    return handlers, allocator, gc.get_freeze_count(), sys.getswitchinterval(), np.geterr()
def page_faults():
    return resource.getrusage(resource.RUSAGE_SELF).ru_minflt
"""
glibc_only = pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="it asks glibc's malloc")


def printed(script):
    done = subprocess.run([sys.executable, "-c", START + script], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout.split()


@glibc_only
def test_the_library_reuses_memory_and_leaves_the_process_as_it_was():
    script = """
before = settings()
from tilescore import *
print(is_malloc_tuned())
depths = np.random.default_rng(0).random((2, 512, 512), np.float32)
depths += 1
for _ in range(3):
    faults = page_faults()
    score(*depths, "depth-metric", device="cpu")
print(page_faults() - faults, is_malloc_tuned(), settings() == before)
"""
    tuned_by_import, faults, tuned_by_call, is_unchanged = printed(script)

    assert (tuned_by_import, tuned_by_call, is_unchanged) == ("False", "False", "True")
    assert int(faults) < 256  # One layer has that many pages.


@glibc_only
def test_tilescores_own_processes_can_tune_malloc():
    script = "from tilescore.backends.memory import *; tune_malloc(); print(is_malloc_tuned())"

    assert printed(script) == ["True"]


def test_overlapping_calls_give_back_the_hosts_thread_limits(tmp_path):
    for side in ("prediction", "reference"):
        (tmp_path / side).mkdir()
        for tile in "ab":
            np.save(tmp_path / side / tile, np.random.default_rng(0).random((16, 16)) + 1)

    def begin(pool):
        """Holds a call in the middle of its scoring, until the function returned is called."""
        scoring, released = Event(), Event()

        def hold(done, _total):
            if done:
                scoring.set()
                released.wait(60)

        call = pool.submit(
            score_files, tmp_path, tmp_path, "depth-metric", device="cpu", progress=hold
        )
        assert scoring.wait(60)
        return lambda: (released.set(), call.result())

    with threadpool_limits(2, "blas"), ThreadPoolExecutor(2) as pool:
        before = {library["filepath"]: library["num_threads"] for library in threadpool_info()}
        for finish in [begin(pool), begin(pool)]:
            finish()
        after = {library["filepath"]: library["num_threads"] for library in threadpool_info()}

    assert before.items() <= after.items()
