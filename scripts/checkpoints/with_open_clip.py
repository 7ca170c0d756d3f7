"""Any architecture of open_clip, as its `push_to_hf_hub` lays it out.

open_clip is imported only where it is used, so that transformers' checkpoints can be written without it.
"""

import copy
import json
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import reference
import torch

# The layers whose output is added to the residual stream.
RESIDUAL = re.compile(r"blocks\.\d+\.(attn\.(out_)?proj|mlp\.(c_proj|fc2))\.")
# A tiny ResNet's larger tensors keep one value in this many, of one size, so that git packs them small.
SPARSITY = 8
SAVED_PREPROCESSING = ("mean", "std", "interpolation", "resize_mode")


@dataclass(frozen=True)
class OpenClip:
    model_cfg: dict[str, Any]
    preprocess_cfg: dict[str, Any] = field(default_factory=dict)
    # Saves the tokenizer's files. With none, the model uses the vocabulary that open_clip ships.
    save_tokenizer: Callable[[Path], object] | None = None
    # Shrinks a timm tower, which the configuration only names.
    timm_arguments: dict[str, Any] | None = None
    dtype: torch.dtype = torch.float16
    safetensors: bool = True
    sparse: bool = False

    def save_config(self, folder: Path) -> None:
        config = {"model_cfg": self.model_cfg, "preprocess_cfg": self.preprocess_cfg}
        (folder / "open_clip_config.json").write_text(json.dumps(config, indent=2))

    def save(self, folder: Path) -> None:
        self.save_config(folder)
        model, preprocess = reference.open_clip_model(folder, self.timm_arguments)
        seed(model, self.sparse)
        set_batch_norms(model.visual, torch.stack([*map(preprocess, reference.photos(reference.ALL_IMAGES))]))
        self.save_model(model, folder)

    def save_model(self, model: Any, folder: Path) -> None:
        from open_clip.push_to_hf_hub import save_for_hf

        save_for_hf(model.to(self.dtype), None, copy.deepcopy(self.model_cfg), folder, self.safetensors)
        if self.preprocess_cfg.keys() - set(SAVED_PREPROCESSING):
            # open_clip reads more settings than it writes.
            self.save_config(folder)
        if self.save_tokenizer:
            self.save_tokenizer(folder)


@dataclass(frozen=True)
class Published:
    """An architecture that open_clip ships, with the preprocessing of its first trained weights."""

    name: str
    tokenizer: Callable[[], Any] | None = None

    def recipe(self) -> OpenClip:
        import open_clip

        tags = open_clip.list_pretrained_tags_by_model(self.name)
        trained = open_clip.get_pretrained_cfg(self.name, tags[0]) if tags else {}
        preprocess = {key: trained[key] for key in SAVED_PREPROCESSING if key in trained}
        return OpenClip(
            open_clip.get_model_config(self.name), preprocess, self.tokenizer and saving(self.tokenizer)
        )

    def save(self, folder: Path) -> None:
        self.recipe().save(folder)


def saving(tokenizer: Callable[[], Any]) -> Callable[[Path], object]:
    return lambda folder: tokenizer().save_pretrained(folder)


def mean_and_deviation(name: str, parameter: torch.Tensor, layers: int) -> tuple[float, float]:
    """Unlike open_clip's own start, these make every bias, norm and scale matter, and keep inputs apart."""
    damping = layers**-0.5 if RESIDUAL.search(name) else 1.0
    if name.startswith("logit_"):
        return (3.0 if name == "logit_scale" else -2.0), 0.1
    if name.endswith("bias"):
        return 0.02, 0.1 * damping
    if name.endswith(("token_embedding.weight", "class_embedding", "cls_token", "latent")):
        return 0.1, 1.0
    if name.endswith(("positional_embedding", "pos_embed")):
        return 0.1, 0.3
    if "gamma" in name:
        return 0.7, 0.3
    if re.search(r"layer\d\.\d+\.bn3", name):
        # Strong branches would make a deep ResNet chaotic, and f16's rounding would grow through it.
        return 0.4, 0.1
    if parameter.dim() == 1:
        return 1.0, 0.2
    if name.endswith(("visual.proj", "text_projection")):
        return 0.0, len(parameter) ** -0.5
    gain = 1.4 if name.endswith(("in_proj_weight", "qkv.weight")) else damping
    return 0.0, gain / parameter[0].numel() ** 0.5


@torch.no_grad()
def seed(model: Any, sparse: bool) -> None:
    generator = torch.Generator().manual_seed(0)
    last_layers = [name for name, _ in model.named_parameters() if re.search(r"(c_proj|fc2)\.weight", name)]
    for name, parameter in model.named_parameters():
        layers = sum(other.startswith("visual") == name.startswith("visual") for other in last_layers)
        mean, deviation = mean_and_deviation(name, parameter, max(layers, 1))
        parameter.normal_(mean, deviation, generator=generator)
        if sparse and mean == 0 and parameter.numel() > 8192:
            kept = torch.rand(parameter.shape, generator=generator) < 1 / SPARSITY
            parameter.copy_(torch.where(kept, parameter.sign() * deviation * SPARSITY**0.5, 0))


@torch.no_grad()
def set_batch_norms(tower: Any, pixels: torch.Tensor) -> None:
    """Gives each batch norm statistics near those of its input. With any others, all images embed alike."""

    def measure(norm: Any, inputs: tuple[torch.Tensor]) -> None:
        variance, mean = torch.var_mean(inputs[0], dim=(0, 2, 3))
        norm.running_mean.copy_(mean)
        norm.running_var.copy_((variance + variance.mean()) / 2)

    norms = [module for module in tower.modules() if isinstance(module, torch.nn.BatchNorm2d)]
    for norm in norms:
        norm.register_forward_pre_hook(measure)
    if norms:
        tower(pixels)
