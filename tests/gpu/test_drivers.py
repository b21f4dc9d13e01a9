"""The CUDA drivers, compiled and simulated."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from tilescore.backends.kernel import Kernel

NOT_ON_A_GPU = ("tilescore.metrics.builtin.niqe",)


def declared_kernels():
    modules = [module for name, module in sys.modules.items() if name.startswith("tilescore.")]
    pixels = [k.pixel for module in modules for k in vars(module).values() if isinstance(k, Kernel)]
    return {f"{p.__module__} {p.__name__}" for p in pixels if p.__module__ not in NOT_ON_A_GPU}


@pytest.mark.parametrize("action", ["compile", "simulate"])
def test_every_kernel_goes_through_the_cuda_drivers(cuda_packages, action):
    environment = os.environ | {"NUMBA_ENABLE_CUDASIM": str(int(action == "simulate"))}
    command, root = [sys.executable, "-m", "tests.gpu.drivers", action], Path(__file__).parents[2]

    done = subprocess.run(command, cwd=root, env=environment, capture_output=True, text=True)

    assert done.returncode == 0, done.stderr[-4000:]
    assert set(done.stdout.splitlines()) >= declared_kernels()
