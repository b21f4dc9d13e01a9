"""Checks every metric on a GPU against the CPU, then times the suites.

    PYTHONPATH=app python -m benchmarks.gpu

It needs NumPy, SciPy, Numba, pydantic, PyYAML, CuPy and numba-cuda. With torchmetrics and a CUDA
build of PyTorch, it times those on the same card.
"""

import copy
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from importlib.util import find_spec

import numpy as np

from benchmarks.harness import terrain
from benchmarks.workloads import WORKLOADS, disagreements, workload
from tilescore.backends import devices
from tilescore.batches.tile import Tile
from tilescore.errors import NoGpu
from tilescore.evaluation.suite import Suite
from tilescore.metrics.resolving import resolve

SIZE, TILES, DISTINCT = 512, 512, 64


def check(gpu):
    faults = []
    for name in WORKLOADS:
        for shape, holes in (((256, 256), False), ((201, 333), True)):
            protocol, tiles = workload(name, 4, shape, holes=holes)
            records = (list(Suite(protocol, device).score(tiles)) for device in (devices.CPU, gpu))
            faults += [f"{name}, {fault}" for fault in disagreements(*records)]
    print("\n".join(faults) or "Every metric agrees with the CPU.")
    return not faults


def seconds(job, wait, rounds=3):
    """The best of a few runs, after one that compiles."""
    times = []
    for _ in range(rounds + 1):
        start = time.perf_counter()
        job()
        wait()
        times.append(time.perf_counter() - start)
    return min(times[1:])


def resident(gpu):
    """The same device, on which each batch is transferred once and then kept."""
    kept, device = {}, copy.copy(gpu)

    def stack(layers):
        key = layers[0].ctypes.data, len(layers)
        if key not in kept:
            kept[key] = gpu.stack(layers)
        return kept[key]

    device.stack = stack
    return device


def contests():
    rng = np.random.default_rng()
    ground = [terrain(rng, SIZE) for _ in range(DISTINCT)]
    names = "prediction", "reference", "ortho"
    grounds = [{n: layer[None] for n, layer in zip(names, own, strict=True)} for own in ground]
    yield "terrain-affine", resolve("terrain-affine", {"pixel_size": 1}), grounds, None
    pairs = rng.random((DISTINCT, 2, 4, SIZE, SIZE), np.float32)
    images = [dict(zip(names, pair, strict=False)) for pair in pairs]
    peers = {"ssim": "structural_similarity_index_measure", "sam": "spectral_angle_mapper"}
    for metric, peer in peers.items():
        protocol = resolve("image", {"metrics": [metric], "data_range": 1})
        yield f"{metric}, 4 bands", protocol, images, peer


def time_peer(name, layers):
    """Seconds a tile in torchmetrics, with the tiles already on the card; NaN without it."""
    if not name or not find_spec("torchmetrics"):
        return np.nan
    import torch
    from torchmetrics.functional import image

    if not torch.cuda.is_available():
        return np.nan
    sides = [torch.tensor(np.stack([own[side] for own in layers])).cuda() for side in layers[0]]
    return seconds(lambda: getattr(image, name)(*sides), torch.cuda.synchronize) / len(layers)


def main():
    try:
        gpu = devices.choose("cuda")
    except NoGpu as error:
        sys.exit(str(error))
    import cupy

    wait, block = cupy.cuda.runtime.deviceSynchronize, cupy.zeros(1 << 28, np.uint8)
    bandwidth = 2 * block.nbytes / seconds(block.copy, wait)
    print(f"{gpu.description}, copying at {bandwidth / 1e9:,.0f} GB/s")
    agrees = check(gpu)

    def per_tile(protocol, device, tiles, threads):
        suite, shares = Suite(protocol, device), [tiles[k::threads] for k in range(threads)]
        with ThreadPoolExecutor(threads) as pool:
            job = lambda: list(pool.map(lambda share: list(suite.score(share)), shares))  # noqa: E731
            return seconds(job, wait) / len(tiles)

    print("\nMicroseconds a tile. The floor is reading its layers once at that bandwidth.\n")
    print(f"| work | one CPU core | GPU | without transfer | torchmetrics | floor |\n{'|---' * 6}|")
    for name, protocol, layers, peer in contests():
        tiles = [Tile(str(index), layers[index % DISTINCT]) for index in range(TILES)]
        row = [
            per_tile(protocol, devices.CPU, tiles[:16], 1),
            per_tile(protocol, gpu, tiles, 2),
            per_tile(protocol, resident(gpu), tiles, 2),
            time_peer(peer, layers),
            sum(layer.nbytes for layer in layers[0].values()) / bandwidth,
        ]
        print(f"| {name} | " + " | ".join(f"{1e6 * value:,.1f}" for value in row) + " |")
    sys.exit(not agrees)


if __name__ == "__main__":
    main()
