#!/usr/bin/env python3
"""PyTorch's side of race.py. It speaks the protocol of contender.rs."""

import json
import math
import sys
import timeit
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as functional
from torch.nn.attention import SDPBackend, sdpa_kernel

Job = Callable[[], object]
BACKENDS = {"cudnn": SDPBackend.CUDNN_ATTENTION, "flash": SDPBackend.FLASH_ATTENTION}


def normal(*shape: int, deviation: float = 1.0) -> torch.Tensor:
    return torch.randn(*shape, device="cuda", dtype=torch.float16) * deviation


def graphed(job: Job) -> Job:
    stream = torch.cuda.Stream()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        for _ in range(3):
            job()
    torch.cuda.synchronize()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        job()

    # Naming `job` here keeps the tensors that the graph uses alive.
    def replay(_job: Job = job) -> None:
        graph.replay()

    return replay


def tower(
    features: Callable[[torch.Tensor], torch.Tensor],
    inputs: torch.Tensor,
    attention: str | None,
    mode: str | None = None,
) -> Job:
    """Eager with PyTorch's own choice of attention, or compiled and graphed with the one named."""

    def forward(batch: torch.Tensor) -> torch.Tensor:
        return functional.normalize(features(batch), dim=-1)

    if attention is None:
        return lambda: forward(inputs)
    compiled = torch.compile(forward, mode=mode)
    # The others serve only the calls that the one named refuses.
    order = [BACKENDS[attention], SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]
    with sdpa_kernel(order, set_priority=True):
        return graphed(lambda: compiled(inputs))


def pooled(features: Callable[[torch.Tensor], Any]) -> Callable[[torch.Tensor], torch.Tensor]:
    return lambda batch: features(batch).pooler_output


def load(folder: str, device: str = "cuda", dtype: torch.dtype = torch.float16) -> Any:
    from transformers import AutoModel  # Slow to import, and most jobs do without.

    network = AutoModel.from_pretrained(folder, dtype=dtype, attn_implementation="sdpa")
    # Once compiled, transformers builds masks even for no padding, which rules out its quickest attention.
    for maker in ("create_bidirectional_mask", "create_causal_mask"):
        setattr(sys.modules[type(network).__module__], maker, lambda **_: None)
    return network.to(device).eval()


def images(model: str, batch: int, attention: str | None = None, mode: str | None = None) -> Job:
    if Path(model, "open_clip_config.json").exists():
        return open_clip_images(model, batch, attention)
    network = load(model)
    if network.config.model_type == "siglip2":
        return naflex_images(network, batch, attention)
    side = network.config.vision_config.image_size
    return tower(pooled(network.get_image_features), normal(batch, 3, side, side), attention, mode)


def naflex_images(network: Any, batch: int, attention: str | None) -> Job:
    """Square images that use every patch, as ferroclip's side has. With no padding, PyTorch needs no mask."""
    config = network.config.vision_config
    patches = normal(batch, config.num_patches, 3 * config.patch_size**2)
    grids = torch.full((batch, 2), math.isqrt(config.num_patches), device=patches.device)
    # That grid is the one the positions were learned for, so PyTorch is spared resizing them.
    network.vision_model.embeddings.resize_positional_embeddings = lambda table, *_, **__: table.flatten(0, 1)
    features = partial(network.get_image_features, pixel_attention_mask=None, spatial_shapes=grids)
    return tower(pooled(features), patches, attention)


def open_clip_images(model: str, batch: int, attention: str | None) -> Job:
    import open_clip

    visual = open_clip.create_model(f"local-dir:{model}").visual.eval()
    pixels = normal(batch, 3, *open_clip.utils.to_2tuple(visual.image_size))
    # cuDNN's quickest convolutions are channels-last.
    layout = (
        torch.channels_last if isinstance(visual, open_clip.model.ModifiedResNet) else torch.contiguous_format
    )
    return tower(
        visual.to(pixels.device, pixels.dtype, memory_format=layout),
        pixels.to(memory_format=layout),
        attention,
    )


def cpu_images(model: str, batch: int) -> Job:
    network = load(model, "cpu", torch.float32)
    side = network.config.vision_config.image_size
    return tower(pooled(network.get_image_features), torch.randn(batch, 3, side, side), None)


def texts(model: str, batch: int, attention: str) -> Job:
    network = load(model)
    config = network.config.text_config
    ids = torch.randint(config.vocab_size, (batch, config.max_position_embeddings), device="cuda")
    return tower(pooled(network.get_text_features), ids, attention)


def matmul(size: list[int], gelu: bool) -> Job:
    m, n, k = size
    a, b, bias = normal(m, k), normal(n, k, deviation=k**-0.5), normal(n)
    if gelu:
        return graphed(lambda: torch._addmm_activation(bias, a, b.T, use_gelu=True))
    return graphed(lambda: torch.addmm(bias, a, b.T))


def attention(batch: int, heads: int, tokens: int, head_size: int) -> Job:
    q, k, v = (normal(batch, tokens, heads, head_size).transpose(1, 2) for _ in range(3))
    with sdpa_kernel(SDPBackend.CUDNN_ATTENTION):
        return graphed(lambda: functional.scaled_dot_product_attention(q, k, v))


def conv(batch: int, side: int, channels: int) -> Job:
    pixels = normal(batch, side, side, channels).permute(0, 3, 1, 2)
    weights = normal(channels, 3, 3, channels, deviation=(9 * channels) ** -0.5).permute(0, 3, 1, 2)
    bias = normal(channels)
    return graphed(lambda: torch.cudnn_convolution_relu(pixels, weights, bias, [1, 1], [1, 1], [1, 1], 1))


def patches(batch: int, patch: int, width: int) -> Job:
    """PyTorch starts from f16 pixels, in the layout that transformers gives its convolution."""
    pixels, weights = normal(batch, 3, 224, 224), normal(width, 3, patch, patch, deviation=1 / patch)
    bias = normal(width)
    return graphed(lambda: functional.conv2d(pixels, weights, bias, stride=patch))


def copy(traffic: int) -> Job:
    """A device copy that reads and writes `traffic` bytes in all."""
    source = normal(traffic // 4)
    target = torch.empty_like(source)
    return lambda: target.copy_(source)


def seconds(job: Job, repeats: int) -> float:
    if not torch.cuda.is_initialized():
        job()
        return timeit.timeit(job, number=repeats) / repeats
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    job()
    start.record()
    for _ in range(repeats):
        job()
    end.record()
    end.synchronize()
    return float(start.elapsed_time(end)) / 1e3 / repeats


def main() -> None:
    jobs: list[Callable[..., Job]] = [images, cpu_images, texts, matmul, attention, conv, patches, copy]
    torch.set_grad_enabled(False)
    torch.backends.cudnn.benchmark = True
    for line in sys.stdin:
        ((name, arguments),) = json.loads(line).items()
        if name != "time":
            job = next(job for job in jobs if job.__name__ == name)(**arguments)
            torch.cuda.empty_cache()
        print(seconds(job, arguments if name == "time" else 2), flush=True)


if __name__ == "__main__":
    main()
