"""Writes CLIP and SigLIP checkpoints with seeded weights, through transformers.

    python scripts/seeded.py FOLDER [NAME]...

They have the published models' shapes and a small tokenizer, and need no network.
"""

import argparse
import itertools
import shutil
import string
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, cast

import tokenizers
import torch
import transformers

WORDS = ["a", "photo", "of", "cat", "dog", "cup", "coffee", "rocket", "on", "the", "launch", "pad", "and"]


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
    family: Literal["clip", "siglip"]
    image: Encoder
    text: Encoder
    patch: int
    dimension: int
    image_size: int = 224
    activation: str | None = None
    dtype: torch.dtype = torch.float32
    # These two default to the published model's.
    context: int | None = None
    vocabulary: int | None = None


BASE = Encoder(768, 12, 3072, 12)
LARGE = Encoder(1024, 16, 4096, 24)
SO400M = Encoder(1152, 16, 4304, 27)
SMALL = Encoder(512, 8, 2048, 12)
MODELS = {
    "clip-b32": Shape("clip", BASE, SMALL, 32, 512),
    "clip-b16": Shape("clip", BASE, SMALL, 16, 512),
    "siglip-b16": Shape("siglip", BASE, BASE, 16, 768),
    "clip-l14": Shape("clip", LARGE, BASE, 14, 768),
    "clip-l14-336": Shape("clip", LARGE, BASE, 14, 768, 336),
    "clip-h14": Shape("clip", Encoder(1280, 16, 5120, 32), LARGE, 14, 1024, 224, "gelu", torch.float16),
    "siglip-so400m": Shape("siglip", SO400M, SO400M, 14, 1152, 384, dtype=torch.bfloat16),
}


def clip_vocabulary() -> tuple[dict[str, int], list[tuple[str, str]]]:
    """Every byte, the merges that spell WORDS, and the two special tokens last, as in CLIP's own."""
    letters = sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet())
    merges = []
    for word in WORDS:
        parts = [*word[:-1], word[-1] + "</w>"]
        merges += list(zip(itertools.accumulate(parts), parts[1:], strict=False))
    merges = list(dict.fromkeys(merges))
    tokens = [*letters, *(letter + "</w>" for letter in letters), *map("".join, merges)]
    return {token: id for id, token in enumerate([*tokens, "<|startoftext|>", "<|endoftext|>"])}, merges


def small_tokenizer(family: str) -> Any:
    if family == "clip":
        vocabulary, merges = clip_vocabulary()
        # It takes pairs, whatever its annotation says.
        return transformers.CLIPTokenizer(vocabulary, cast(Any, merges))
    pieces = ["<pad>", "</s>", "<unk>", "▁", *string.ascii_lowercase, *string.digits]
    pieces += ["▁" + word for word in WORDS]
    tokenizer = tokenizers.Tokenizer(tokenizers.models.Unigram([(piece, -1.0) for piece in pieces], 2))
    tokenizer.normalizer = tokenizers.normalizers.Lowercase()
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.Metaspace()
    tokenizer.post_processor = tokenizers.processors.TemplateProcessing(
        "$A </s>", special_tokens=[("</s>", 1)]
    )
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=tokenizer, eos_token="</s>", pad_token="</s>"
    )


def model_config(shape: Shape, tokenizer: Any) -> Any:
    clip = shape.family == "clip"
    activation = shape.activation or ("quick_gelu" if clip else "gelu_pytorch_tanh")
    vision = shape.image.config(activation) | {"image_size": shape.image_size, "patch_size": shape.patch}
    text = shape.text.config(activation) | {
        "vocab_size": shape.vocabulary or (49408 if clip else 32000),
        "max_position_embeddings": shape.context or (77 if clip else 64),
        "bos_token_id": tokenizer.bos_token_id,
        "eos_token_id": tokenizer.eos_token_id,
    }
    if clip:
        return transformers.CLIPConfig(text_config=text, vision_config=vision, projection_dim=shape.dimension)
    text["projection_size"] = shape.dimension
    return transformers.SiglipConfig(text_config=text, vision_config=vision)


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


def build(shape: Shape, seed: int = 0) -> tuple[Any, Any, Any]:
    """The model, its tokenizer and its image processor."""
    tokenizer = small_tokenizer(shape.family)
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

    square = {"height": shape.image_size, "width": shape.image_size}
    if shape.family == "siglip":
        return model, tokenizer, transformers.SiglipImageProcessorPil(size=square)
    short_side = {"shortest_edge": shape.image_size}
    return model, tokenizer, transformers.CLIPImageProcessorPil(size=short_side, crop_size=square)


def write(shape: Shape, folder: Path) -> Path:
    """Writes a checkpoint, unless `folder` exists. It appears whole or not at all."""
    if not folder.exists():
        transformers.logging.disable_progress_bar()
        transformers.logging.set_verbosity_error()
        partial = folder.with_name(folder.name + ".partial")
        shutil.rmtree(partial, ignore_errors=True)
        for part in build(shape):
            part.save_pretrained(partial)
        partial.rename(folder)
    return folder


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"any of {', '.join(MODELS)}; default: all")
    arguments = parser.parse_args()
    if unknown := set(arguments.names) - set(MODELS):
        parser.error(f"unknown model: {', '.join(unknown)}")
    for name in arguments.names or MODELS:
        print(write(MODELS[name], arguments.folder / name))


if __name__ == "__main__":
    main()
