"""Writes checkpoints with seeded weights, each with its family's own library.

    python scripts/seeded.py FOLDER [NAME]...

They have the published models' shapes, and need no network.
"""

import argparse
import shutil
from pathlib import Path
from typing import Protocol

import reference
import torch
from checkpoints import vocabularies
from checkpoints.with_open_clip import Published
from checkpoints.with_sentence_transformers import SentenceTransformer
from checkpoints.with_transformers import Encoder, Shape


class Recipe(Protocol):
    def save(self, folder: Path) -> None: ...


BASE = Encoder(768, 12, 3072, 12)
LARGE = Encoder(1024, 16, 4096, 24)
SO400M = Encoder(1152, 16, 4304, 27)
SMALL = Encoder(512, 8, 2048, 12)
MODELS: dict[str, Recipe] = {
    "clip-b32": Shape("clip", BASE, SMALL, 32, 512),
    "clip-b16": Shape("clip", BASE, SMALL, 16, 512),
    "siglip-b16": Shape("siglip", BASE, BASE, 16, 768),
    "clip-l14": Shape("clip", LARGE, BASE, 14, 768),
    "clip-l14-336": Shape("clip", LARGE, BASE, 14, 768, 336),
    "clip-h14": Shape("clip", Encoder(1280, 16, 5120, 32), LARGE, 14, 1024, 224, "gelu", torch.float16),
    "siglip-so400m": Shape("siglip", SO400M, SO400M, 14, 1152, 384, dtype=torch.bfloat16),
    "naflex-b16": Shape("siglip2", BASE, BASE, 16, 768, 256, dtype=torch.float16),
    "metaclip2-b32": Shape("metaclip_2", BASE, SMALL, 32, 512, activation="gelu", dtype=torch.float16),
    "sentence-b32": SentenceTransformer(Shape("clip", BASE, SMALL, 32, 512)),
    "open-clip-b32": Published("ViT-B-32"),
    "timm-siglip-b16": Published("ViT-B-16-SigLIP", vocabularies.t5),
    "rn50": Published("RN50-quickgelu"),
    "pe-core-b16": Published("PE-Core-B-16"),
}


def write(recipe: Recipe, folder: Path) -> Path:
    """Writes a checkpoint, unless `folder` exists. It appears whole or not at all."""
    if not folder.exists():
        reference.quieten()
        partial = folder.with_name(folder.name + ".partial")
        shutil.rmtree(partial, ignore_errors=True)
        partial.mkdir(parents=True)
        recipe.save(partial)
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
