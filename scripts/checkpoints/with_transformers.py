"""CLIP, SigLIP, SigLIP 2 NaFlex and MetaCLIP 2, as transformers saves them."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import torch
import transformers

from checkpoints import vocabularies

# For each `model_type`: a small tokenizer, and the number of ids in the published one.
TOKENIZERS = {
    "clip": (vocabularies.clip, 49408),
    "siglip": (vocabularies.siglip, 32000),
    "siglip2": (vocabularies.gemma, 256000),
    "metaclip_2": (vocabularies.xlm, 901629),
}


@dataclass(frozen=True)
class Encoder:
    width: int
    heads: int
    mlp: int
    layers: int

    def config(self, activation: str) -> dict[str, Any]:
        return {
            "hidden_size": self.width,
            "num_attention_heads": self.heads,
            "intermediate_size": self.mlp,
            "num_hidden_layers": self.layers,
            "hidden_act": activation,
        }


@dataclass(frozen=True)
class Shape:
    family: Literal["clip", "siglip", "siglip2", "metaclip_2"]
    image: Encoder
    text: Encoder
    patch: int
    dimension: int
    # For NaFlex, the side of the square that its positions were learned for.
    image_size: int = 224
    activation: str | None = None
    dtype: torch.dtype = torch.float32
    # These three default to the published model's.
    context: int | None = None
    vocabulary: int | None = None
    max_patches: int = 256

    @property
    def like_clip(self) -> bool:
        return self.family in ("clip", "metaclip_2")

    def save(self, folder: Path) -> None:
        for part in build(self):
            part.save_pretrained(folder)


def model_config(shape: Shape, tokenizer: Any) -> Any:
    activation = shape.activation or ("quick_gelu" if shape.like_clip else "gelu_pytorch_tanh")
    vision = shape.image.config(activation) | {"patch_size": shape.patch}
    if shape.family == "siglip2":
        vision["num_patches"] = (shape.image_size // shape.patch) ** 2
    else:
        vision["image_size"] = shape.image_size
    text = shape.text.config(activation) | {
        "vocab_size": shape.vocabulary or TOKENIZERS[shape.family][1],
        "max_position_embeddings": shape.context or (77 if shape.like_clip else 64),
        "bos_token_id": tokenizer.bos_token_id,
        "eos_token_id": tokenizer.eos_token_id,
    }
    both = {"projection_dim": shape.dimension} if shape.like_clip else {}
    if not shape.like_clip:
        text["projection_size"] = shape.dimension
    return transformers.AutoConfig.for_model(shape.family, text_config=text, vision_config=vision, **both)


def mean_and_deviation(name: str, parameter: torch.Tensor, layers: int) -> tuple[float, float]:
    """Unlike transformers' own start, these make every bias and norm matter, and keep inputs apart."""
    if name.startswith("logit_"):
        return (3.0 if name == "logit_scale" else -2.0), 0.1
    if name.endswith("bias"):
        return 0.02, 0.1 / (layers**0.5 if "out_proj" in name or "fc2" in name else 1)
    if "norm" in name:
        return 1.0, 0.2
    if name.endswith(("token_embedding.weight", "class_embedding", "probe")):
        return 0.1, 1.0
    if name.endswith("position_embedding.weight"):
        return 0.1, 0.3
    if ".layers." in name and "out_proj" in name:
        gain = 2 / layers**0.5
    elif ".layers." in name and "fc2" in name:
        gain = 1 / layers**0.5
    else:
        gain = 1.4 if "q_proj" in name or "k_proj" in name else 1.0
    return 0.0, gain / parameter[0].numel() ** 0.5


def image_processor(shape: Shape) -> Any:
    square = {"height": shape.image_size, "width": shape.image_size}
    if shape.like_clip:
        return transformers.CLIPImageProcessorPil(size={"shortest_edge": shape.image_size}, crop_size=square)
    if shape.family == "siglip":
        return transformers.SiglipImageProcessorPil(size=square)
    return transformers.Siglip2ImageProcessorPil(patch_size=shape.patch, max_num_patches=shape.max_patches)


def build(shape: Shape, seed: int = 0) -> tuple[Any, Any, Any]:
    """The model, its tokenizer and its image processor."""
    tokenizer = TOKENIZERS[shape.family][0]()
    with torch.device("meta"):
        model = transformers.AutoModel.from_config(model_config(shape, tokenizer), dtype=shape.dtype)
    generator = torch.Generator().manual_seed(seed)
    weights = {}
    for name, parameter in model.named_parameters():
        layers = (shape.text if name.startswith("text") else shape.image).layers
        mean, deviation = mean_and_deviation(name, parameter, layers)
        values = torch.empty(parameter.shape).normal_(mean, deviation, generator=generator)
        weights[name] = values.to(shape.dtype)
    model.load_state_dict(weights, assign=True)
    return model, tokenizer, image_processor(shape)
