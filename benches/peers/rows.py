"""What race.py races: each row's job for ferroclip, and for its peer."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

Job = dict[str, dict[str, Any]]
OTHER_FAMILIES = {"NaFlex B/16": "naflex-b16", "PE-Core B/16": "pe-core-b16", "RN50": "rn50"}
TOWERS = {"CLIP B/32": "clip-b32", "SigLIP B/16": "siglip-b16", "CLIP L/14": "clip-l14"}
ENCODER_SHAPES = {
    f"Matmul + bias, 50176x{n}x{k}": [50176, n, k]
    for n, k in [(2304, 768), (768, 768), (3072, 768), (768, 3072)]
}
# Batch, heads, tokens and head size.
ATTENTION_SHAPES = [
    (256, 12, 50, 64),
    (256, 12, 196, 64),
    (128, 16, 257, 64),
    (128, 16, 257, 80),
    (64, 16, 577, 64),
    (64, 16, 729, 72),
    (32, 16, 1024, 64),
]


@dataclass
class Row:
    name: str
    ours: Job
    # The quickest of these counts.
    peers: list[Job]

    @property
    def is_model(self) -> bool:
        return any("model" in arguments for arguments in self.ours.values())

    @property
    def is_compiled(self) -> bool:
        return any("attention" in arguments for job in self.peers for arguments in job.values())


def is_ours(job: Job) -> bool:
    """Some rows race ferroclip against itself, on another kernel set or in another precision."""
    return any("kernels" in arguments for arguments in job.values())


def compiled(kind: str, model: Path, batch: int, **settings: str) -> list[Job]:
    job = {"model": str(model), "batch": batch, **settings}
    return [{kind: job | {"attention": name}} for name in ("cudnn", "flash")]


def our_images(model: Path, batch: int, kernels: str = "hopper", precision: str = "f16") -> Job:
    return {"images": {"model": str(model), "batch": batch, "kernels": kernels, "precision": precision}}


def images(name: str, model: Path, batch: int, kernels: str = "hopper", eager: bool = False) -> Row:
    peers = [{"images": {"model": str(model), "batch": batch}}] if eager else compiled("images", model, batch)
    return Row(name, our_images(model, batch, kernels), peers)


def against_ourselves(models: Path) -> Iterator[Row]:
    siglip = models / "siglip-b16"
    turing, basic = (our_images(siglip, 256, kernels) for kernels in ("turing", "basic"))
    yield Row("Against `basic`: SigLIP B/16, batch 256, on `turing`", turing, [basic])
    for name in ("SigLIP B/16", "CLIP L/14"):
        for kernels in ("hopper", "ampere"):
            int8, f16 = (our_images(models / TOWERS[name], 256, kernels, each) for each in ("int8", "f16"))
            yield Row(f"Against f16: {name}, batch 256, int8 on `{kernels}`", int8, [f16])


def texts(name: str, model: Path, shortest: int, longest: int) -> Row:
    job = {"model": str(model), "batch": 1024, "lengths": [shortest, longest]}
    return Row(name, {"texts": job}, compiled("texts", model, 1024))


def same_job(name: str, kind: str, **arguments: Any) -> Row:
    return Row(name, {kind: arguments}, [{kind: arguments}])


def memory_bound() -> Iterator[Row]:
    """Each against a device copy that moves as many bytes."""
    # The name, the operation, the input's shape, and the bytes moved for each byte of the input.
    cases: list[tuple[str, object, list[int], float]] = [
        ("Layernorm, rows of 768", "layer_norm", [100352, 768], 2),
        ("Layernorm, rows of 4096", "layer_norm", [18816, 4096], 2),
        ("Softmax, rows of 768", "softmax", [100352, 768], 2),
        ("Softmax, rows of 4096", "softmax", [18816, 4096], 2),
        ("ReLU", "relu", [100352, 768], 2),
        ("Add", "add", [100352, 768], 3),
        ("Transpose", "transpose", [8192, 8192], 2),
    ]
    for layout, shape in [("NCHW", [128, 64, 112, 112]), ("channels-last", [128, 112, 112, 64])]:
        for kind, window in [("Max", 3), ("Average", 2)]:
            pool = {"channels_last": layout != "NCHW", "average": kind == "Average", "window": window}
            cases.append((f"{kind} pool {window}x{window}, stride 2, {layout}", {"pool": pool}, shape, 1.25))
    for name, operation, shape, factor in cases:
        for size in (2, 4):
            ours = {"memory": {"operation": operation, "half": size == 2, "shape": shape}}
            copy = {"copy": {"traffic": int(math.prod(shape) * size * factor)}}
            yield Row(f"Against a copy: {name}, f{8 * size}", ours, [copy])


def cpu_table(models: Path) -> list[Row]:
    model = str(models / "siglip-b16")
    return [
        same_job(f"CPU, SigLIP B/16, batch {batch}", "cpu_images", model=model, batch=batch)
        for batch in (1, 16)
    ]


def table(models: Path) -> list[Row]:
    clip, siglip = models / "clip-b32", models / "siglip-b16"
    return [
        *(
            images(f"Image tower, batch 256, {name}", models / folder, 256)
            for name, folder in (TOWERS | OTHER_FAMILIES).items()
        ),
        images("Image tower, batch 128, CLIP H/14", models / "clip-h14", 128),
        images("Image tower, batch 64, SigLIP so400m", models / "siglip-so400m", 64),
        Row(
            "Against max-autotune: SigLIP B/16, batch 256",
            our_images(siglip, 256),
            # The peer records a graph of its own.
            compiled("images", siglip, 256, mode="max-autotune-no-cudagraphs"),
        ),
        *(images(f"One image, {name}", models / folder, 1) for name, folder in TOWERS.items()),
        images("One image, SigLIP so400m", models / "siglip-so400m", 1),
        texts("Text tower, 1,024 full texts, CLIP B/32", clip, 77, 77),
        texts("Text tower, 1,024 full texts, SigLIP B/16", siglip, 64, 64),
        texts("Text tower, 1,024 captions of 5 to 20 tokens, CLIP B/32", clip, 5, 20),
        images("Against eager: SigLIP B/16, batch 256", siglip, 256, eager=True),
        images("Against eager: the same on `ampere`", siglip, 256, "ampere", eager=True),
        images("Against eager: SigLIP B/16, batch 37", siglip, 37, eager=True),
        images("Against eager: CLIP L/14 at 336 px, batch 33", models / "clip-l14-336", 33, eager=True),
        images("Against eager: CLIP H/14, batch 65", models / "clip-h14", 65, eager=True),
        images("Against eager: SigLIP so400m, batch 31", models / "siglip-so400m", 31, eager=True),
        *against_ourselves(models),
        *(same_job(name, "matmul", size=size, gelu=False) for name, size in ENCODER_SHAPES.items()),
        same_job("Matmul + bias + GELU, 50176x3072x768", "matmul", size=[50176, 3072, 768], gelu=True),
        *(
            same_job(
                f"Attention, {tokens} tokens, heads of {head_size}",
                "attention",
                batch=batch,
                heads=heads,
                tokens=tokens,
                head_size=head_size,
            )
            for batch, heads, tokens, head_size in ATTENTION_SHAPES
        ),
        *(
            same_job(
                f"3x3 convolution, {channels} channels at {side}x{side}",
                "conv",
                batch=256,
                side=side,
                channels=channels,
            )
            for side, channels in [(56, 64), (14, 256)]
        ),
        *(
            same_job(f"Patches of {patch} pixels", "patches", batch=256, patch=patch, width=width)
            for patch, width in [(14, 1024), (16, 768), (32, 768)]
        ),
        *memory_bound(),
    ]
