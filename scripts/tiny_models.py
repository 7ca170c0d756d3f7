"""Writes the tiny checkpoints of tests/fixtures, each with transformers' answers in expected.json.

python scripts/tiny_models.py
"""

import json
import os
import shutil
from pathlib import Path
from typing import Any

import reference
import seeded
import torch
from checkpoints import vocabularies
from checkpoints.with_transformers import Encoder, Shape, build

FIXTURES = Path(__file__).resolve().parent.parent / "tests/fixtures"
TINY = Encoder(width=64, heads=2, mlp=96, layers=2)
CLIP_TOKENS = len(vocabularies.clip_vocabulary()[0])


def write_json(path: Path, value: Any) -> None:
    path.write_text(json.dumps(value, ensure_ascii=False) + "\n", encoding="utf-8")


def write_awkward(folder: Path) -> None:
    """A CLIP with ragged sizes, in every old form that is still published."""
    image, text = Encoder(80, 2, 100, 2), Encoder(32, 1, 37, 1)
    shape = Shape("clip", image, text, 7, 20, 30, "gelu", context=19, vocabulary=CLIP_TOKENS)
    model, _, _ = build(shape)
    folder.mkdir()

    # Three element types, a view with an offset, a transposed view, a parameter and an unused tensor.
    weights = model.state_dict()
    for name, tensor in weights.items():
        if tensor.dim() > 1:
            weights[name] = tensor.to(torch.bfloat16 if "mlp" in name else torch.float16)
    weights["text_projection.weight"] = weights["text_projection.weight"].T.contiguous().T
    weights["visual_projection.weight"] = weights["visual_projection.weight"].roll(1, 1).repeat(2, 1)[20:]
    weights["logit_scale"] = torch.nn.Parameter(weights["logit_scale"])
    weights["text_model.embeddings.position_ids"] = torch.arange(19).expand(1, -1)
    torch.save(weights, folder / "pytorch_model.bin")

    text_config = {"vocab_size": CLIP_TOKENS, "max_position_embeddings": 19, "eos_token_id": 2}
    config = {
        "model_type": "clip",
        "projection_dim": 20,
        "text_config": {"hidden_act": "relu"},
        "text_config_dict": text.config("gelu") | text_config,
        "vision_config": {"layer_norm_eps": 1.0},
        "vision_config_dict": image.config("gelu") | {"image_size": 30, "patch_size": 7},
    }
    write_json(folder / "config.json", config)
    write_json(folder / "preprocessor_config.json", {"size": 37, "crop_size": 30, "resample": 2})
    vocabularies.write_clip_files(folder)


def rounded(row: torch.Tensor) -> list[float]:
    return [float(f"{value:.7g}") for value in row.tolist()]


def write_answers(folder: Path, images: list[Path], answers: reference.Answers) -> None:
    names = [os.path.relpath(path, reference.PHOTOS) for path in images]
    texts = zip(reference.TEXTS, answers.ids.tolist(), map(rounded, answers.texts), strict=True)
    expected = {
        "images": dict(zip(names, map(rounded, answers.images), strict=True)),
        "texts": [{"text": text, "ids": ids, "embedding": embedding} for text, ids, embedding in texts],
        "probabilities": dict(zip(names, map(rounded, answers.probabilities), strict=True)),
    }
    write_json(folder / "expected.json", expected)


def main() -> None:
    clip, siglip, awkward = folders = [
        FIXTURES / name for name in ["tiny-clip", "tiny-siglip", "awkward-clip"]
    ]
    for folder in folders:
        shutil.rmtree(folder, ignore_errors=True)
    seeded.write(Shape("clip", TINY, TINY, 8, 48, 32, dtype=torch.float16, vocabulary=CLIP_TOKENS), clip)
    seeded.write(
        Shape("siglip", TINY, TINY, 8, 64, 32, dtype=torch.bfloat16, context=24, vocabulary=56), siglip
    )
    write_awkward(awkward)
    for folder in folders:
        write_answers(folder, reference.IMAGES, reference.answers(folder, reference.IMAGES, reference.TEXTS))


if __name__ == "__main__":
    main()
