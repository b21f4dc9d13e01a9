"""A stand-in for CuPy that computes with NumPy and is as strict as a GPU.

It offers only names that CuPy has, refuses to mix its arrays with the host's, and counts each time
that the host would have to wait for the device.
"""

import functools
import sys
import types
from collections import Counter

import numpy as np

from tilescore.backends.arrays import on_host
from tilescore.backends.kernel import Kernel
from tilescore.backends.selection import by_sorting

events = Counter()


def _plain(value, hosts_allowed=False):
    if isinstance(value, list | tuple):
        return type(value)(_plain(item, hosts_allowed) for item in value)
    if isinstance(value, dict):
        return {name: _plain(item, hosts_allowed) for name, item in value.items()}
    if isinstance(value, np.ndarray) and not hosts_allowed:
        raise TypeError("a host array was mixed with the device's")
    return value.data if isinstance(value, DeviceArray) else value


def _wrapped(value):
    if isinstance(value, list | tuple):
        return tuple(map(_wrapped, value))
    return DeviceArray(value) if isinstance(value, np.ndarray | np.generic) else value


def _on_device(function, hosts_allowed=False):
    def call(*arguments, **options):
        return _wrapped(function(*_plain(arguments, hosts_allowed), **_plain(options)))

    return call


class DeviceArray(np.lib.mixins.NDArrayOperatorsMixin):
    __cuda_array_interface__ = None
    real = None
    """The real CuPy."""

    def __init__(self, data):
        self.data = np.asarray(data)

    def __array__(self, *arguments, **options):
        raise TypeError("a device array was turned into the host's without `get`")

    def __array_ufunc__(self, ufunc, method, *inputs, **options):
        assert method == "__call__", f"CuPy has no {ufunc.__name__}.{method}"
        return _on_device(ufunc)(*inputs, **options)

    def __array_function__(self, function, kinds, arguments, options):
        return getattr(sys.modules["cupy"], function.__name__)(*arguments, **options)

    def __getattr__(self, name):
        getattr(self.real.ndarray, name)
        found = getattr(self.data, name)
        if name in ("tolist", "item"):
            events["waits"] += 1
            return found
        if name in ("shape", "size", "ndim", "dtype"):
            return found
        return _on_device(found) if callable(found) else _wrapped(found)

    def get(self):
        events["waits"] += 1
        return self.data.copy()

    def __getitem__(self, place):
        events["waits"] += getattr(place, "dtype", None) == np.bool
        return DeviceArray(self.data[_plain(place)])

    def __setitem__(self, place, value):
        self.data[_plain(place)] = _plain(value)

    def __len__(self):
        return len(self.data)

    def __iter__(self):
        return map(DeviceArray, self.data)

    def __bool__(self):
        return bool(self.get())

    def __int__(self):
        return int(self.get())

    def __float__(self):
        return float(self.get())


class _Namespace(types.ModuleType):
    def __init__(self, real, numpy):
        super().__init__(real.__name__)
        self._real, self._numpy = real, numpy

    def __getattr__(self, name):
        real, found = getattr(self._real, name), getattr(self._numpy, name)
        events["waits"] += name in ("nanmin", "nanmax", "bincount", "flatnonzero", "unique")
        if isinstance(found, types.ModuleType):
            return _Namespace(real, found)
        return _on_device(found, hosts_allowed=name == "asarray") if callable(found) else found


class _Runner:
    """The CPU's drivers, on the device's arrays."""

    def __init__(self, runner):
        self.sum, self.map = (functools.partial(self._run, way) for way in (runner.sum, runner.map))

    @staticmethod
    def _run(way, shape, arguments):
        return _wrapped(way(shape, _plain(arguments, hosts_allowed=True)))


def install(patch, free_bytes=1 << 34):
    """Make `devices.Cuda` work, until `patch` is undone."""
    import cupy as real

    patch.setattr(DeviceArray, "real", real)
    cupy, runtime = _Namespace(real, np), types.SimpleNamespace()
    runtime.getDevice, runtime.memGetInfo = lambda: 0, lambda: (free_bytes, free_bytes)
    runtime.getDeviceProperties = lambda index: {"name": b"a stand-in"}
    cupy.cuda = types.SimpleNamespace(runtime=runtime)
    cupy.get_default_memory_pool = lambda: types.SimpleNamespace(free_all_blocks=lambda: None)
    cupy.fft = _Namespace(real.fft, np.fft)
    cupy.fft.config = types.SimpleNamespace(get_plan_cache=dict)
    patch.setattr("tilescore.backends.cuda_selection.ranked", _on_device(by_sorting))
    patch.setitem(sys.modules, "cupy", cupy)
    patch.setitem(sys.modules, "cupyx", types.SimpleNamespace(empty_pinned=np.empty))
    on_cpu = Kernel.runner

    def runner(kernel, arguments):
        if on_host(arguments[0]):
            assert all(map(on_host, arguments)), "a device array reached the CPU's driver"
            return on_cpu(kernel, arguments)
        return _Runner(on_cpu(kernel, [np.empty(0)]))

    patch.setattr(Kernel, "runner", runner)
