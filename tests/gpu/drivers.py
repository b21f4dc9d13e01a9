"""Puts every pass that the metrics make through the CUDA drivers, with no GPU.

Run as a program, because Numba decides between compiling and simulating as it is imported.
"""

import sys
import types

import numba
import numpy as np
from numba import cuda

from benchmarks.workloads import WORKLOADS, workload
from tilescore.backends import cpu, cuda_selection
from tilescore.backends import cuda as drivers
from tilescore.evaluation.suite import Suite


def passes():
    """One example of each way in which each kernel is run."""
    found, run = {}, cpu.Runner._run

    def record(runner, summing, shape, arguments, out):
        kernel = runner._kernel
        if 0 not in shape:
            own = tuple(argument.copy() for argument in arguments)
            found.setdefault((kernel, summing), (kernel, summing, shape, own))
        run(runner, summing, shape, arguments, out)

    cpu.Runner._run = record
    for name in WORKLOADS:
        for holes in (True, False):
            protocol, tiles = workload(name, 2, (33, 35), holes=holes)
            kept = [spec for spec in protocol.metrics if spec.metric != "lpips"]
            list(Suite(protocol.model_copy(update={"metrics": kept})).score(tiles))
    cpu.Runner._run = run
    return list(found.values())


def simulate(kernel, summing, shape, arguments):
    # Small blocks, so that a few pixels still span several of them and several turns of a thread.
    drivers.THREADS, drivers.PIXELS_PER_THREAD = 2, 16
    corner = *shape[:2], min(shape[2], 5), shape[3] if kernel.edge else min(shape[3], 9)
    runners = kernel.runner(arguments), drivers.Runner(kernel, np)
    with np.errstate(all="ignore"):
        expected, found = ((r.sum if summing else r.map)(corner, arguments) for r in runners)
    for one, other in zip(expected, found, strict=True):
        scale = np.nanmax(abs(np.append(one, 0.0)))
        np.testing.assert_allclose(
            other * 1.0, one * 1.0, 1e-4, 1e-4 * scale + 1e-6, err_msg=kernel.pixel.__name__
        )


def assert_compiles(compiled, *arguments):
    signature = tuple(map(numba.typeof, arguments))
    ptx, _ = cuda.compile_ptx(compiled.py_func, signature, device=False, abi="numba", cc=(9, 0))
    assert ".entry" in ptx


def check_selection(action):
    rows = np.random.default_rng(0).normal(size=(3, 21)).astype(np.float32)
    rows[0, :8] = -np.nan, np.nan, 0, -0.0, np.inf, -np.inf, 1e-40, -3e38
    rows[1], rows[2] = 1 + 1e-6 * rows[1], rows[2].round()
    indices = np.arange(21)[:, None].repeat(3, axis=1)
    if action is compile_to_ptx:
        assert_compiles(cuda_selection.select, rows.view(np.uint32), indices, np.uint32(indices))
    else:
        cuda_selection.THREADS = 2
        np.testing.assert_array_equal(cuda_selection.ranked(rows, indices), np.sort(rows).T)


def compile_to_ptx(kernel, summing, shape, arguments):
    def launch(compiled, xp, shape, arguments):
        assert_compiles(compiled, *shape[1:], 1, *arguments)

    drivers.launch = launch
    runner = drivers.Runner(kernel, np)
    (runner.sum if summing else runner.map)(shape, arguments)


if __name__ == "__main__":
    action = {"simulate": simulate, "compile": compile_to_ptx}[sys.argv[1]]
    if action is compile_to_ptx:
        card = types.SimpleNamespace(compute_capability=(9, 0))
        for module in list(sys.modules.values()):
            if getattr(module, "__name__", "").startswith(
                "numba.cuda"
            ) and "get_current_device" in vars(module):
                module.get_current_device = lambda: card
    drivers.stream = lambda xp: 0
    check_selection(action)
    for example in passes():
        action(*example)
        print(example[0].pixel.__module__, example[0].pixel.__name__)
