"""LPIPS v0.1 on VGG-16 (Zhang et al. 2018). It needs the `perceptual` extra."""

from functools import cache
from importlib.metadata import distribution
from importlib.util import find_spec
from typing import Any

import numpy as np

from tilescore.backends.arrays import Array, namespace
from tilescore.batches.batch import Batch, true_values
from tilescore.errors import MissingExtra, ShapeMismatch, TooLarge, Undefined
from tilescore.metrics.base import Metric
from tilescore.schemas.protocol import Protocol

MAX_PIXELS = 2048 * 2048
"""The network's first layer holds 512 bytes for each pixel of the pair."""

_PACKAGES = ("torch", "torchmetrics", "huggingface_hub", "safetensors")
_BACKBONE = "timm/vgg16.tv_in1k"
_BACKBONE_REVISION = "b8d8aa2dd860af9233c8c67385a8097fd6c35d3f"
_HEADS = "torchmetrics/functional/image/lpips_models/vgg.pth"
_STAGES = ((0, 2), (5, 7), (10, 12, 14), (17, 19, 21), (24, 26, 28))
"""The convolutions between poolings, by their place in torchvision's VGG-16."""
_SHIFT, _SCALE = (-0.030, -0.088, -0.188), (0.458, 0.448, 0.450)


@cache
def _network(device: str) -> list[tuple[list[tuple[Any, Any]], Any]]:
    """Each stage's weights and biases, and the learned weights of its channels."""
    import torch
    from huggingface_hub import hf_hub_download
    from safetensors import safe_open

    heads = torch.load(
        str(distribution("torchmetrics").locate_file(_HEADS)), device, weights_only=True
    )
    path = hf_hub_download(_BACKBONE, "model.safetensors", revision=_BACKBONE_REVISION)
    with safe_open(path, "pt", device) as file:

        def layer(place: int) -> tuple[Any, Any]:
            weight, bias = (file.get_tensor(f"features.{place}.{p}") for p in ("weight", "bias"))
            return weight.contiguous(memory_format=torch.channels_last), bias

        return [
            ([layer(place) for place in places], heads[f"lin{stage}.model.1.weight"].flatten())
            for stage, places in enumerate(_STAGES)
        ]


def _distance_map(pair: Array) -> Array:
    """The map of two images [2, 3, rows, columns] that run from −1 to 1."""
    import torch
    from torch.nn import functional

    xp = namespace(pair)
    shift, scale = (xp.asarray(term)[:, None, None] for term in (_SHIFT, _SCALE))
    # TensorFloat-32, the default for convolutions on a GPU, keeps only three digits.
    with torch.inference_mode(), torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        features = torch.from_dlpack(((pair - shift) / scale).astype(np.float32))
        features = features.contiguous(memory_format=torch.channels_last)
        total = features.new_zeros(1, 1, *pair.shape[2:])
        for stage, (layers, head) in enumerate(_network(str(features.device))):
            features = functional.max_pool2d(features, 2) if stage else features
            for weight, bias in layers:
                features = functional.conv2d(features, weight, bias, padding=1).relu_()
            vectors = features.permute(0, 2, 3, 1)
            unit = vectors / (torch.linalg.vector_norm(vectors, dim=3, keepdim=True) + 1e-10)
            distance = (unit[0] - unit[1]).square_() @ head
            spread = functional.interpolate(distance[None, None], pair.shape[2:], mode="bilinear")
            # Enlarging by an uneven factor moves the mean, and the published score is the mean.
            total += spread * (distance.mean() / spread.mean().clamp(min=1e-30))
    distances: Array = xp.from_dlpack(total[0])
    return distances


class Lpips(Metric):
    """Learned perceptual distance: the weighted difference of VGG-16's normalised features.

    It was fitted to people's judgements of photographs, and is forgiving of invented texture.
    """

    best = "min"
    score_range = 0, None
    kinds = ("image",)
    needs_data_range = True
    pixelwise = False

    @property
    def cpu_only(self) -> bool:  # type: ignore[override]
        """Whether PyTorch was built without CUDA."""
        import torch

        return not torch.cuda.is_available()

    def check_protocol(self, name: str, protocol: Protocol) -> None:
        super().check_protocol(name, protocol)
        if not all(map(find_spec, _PACKAGES)):
            raise MissingExtra(
                f"{name} needs the `perceptual` extra. Install tilescore[perceptual] wherever "
                "scoring runs, on a server and all its workers, or remove the metric."
            )

    def check_tile(self, tile_id: str, shape: tuple[int, ...]) -> None:
        if shape[0] not in (1, 3):
            raise ShapeMismatch(
                f"Tile {tile_id} has {shape[0]} bands, but lpips takes red, green and blue, or "
                "grey. Give those bands, or remove the metric."
            )
        if shape[1] * shape[2] > MAX_PIXELS:
            raise TooLarge(
                f"Tile {tile_id} is {shape[1]}×{shape[2]}, and lpips takes at most "
                f"{MAX_PIXELS:,} pixels. Cut it into smaller tiles."
            )

    def pointwise(self, batch: Batch) -> Array:
        if min(batch.shape[2:]) < 16:
            raise Undefined("the tile is under 16 pixels across")
        # Both sides have the same filling in their holes, so holes themselves add no distance.
        pairs = batch.xp.stack(true_values(batch)[:2], axis=1) * (2 / batch.data_range) - 1
        maps: Array = batch.xp.stack([_distance_map(pair) for pair in pairs])
        return maps
