"""Writes the tiny checkpoints of tests/fixtures/families, each with its library's answers in expected.json.

python scripts/tiny_families.py [NAME]...
"""

import shutil
import sys
from typing import Any

import reference
import seeded
import torch
from checkpoints import vocabularies
from checkpoints.with_open_clip import OpenClip, saving
from checkpoints.with_sentence_transformers import SentenceTransformer
from checkpoints.with_transformers import Encoder, Shape
from parity import closest_pair
from PIL import Image
from tiny_models import CLIP_TOKENS, FIXTURES, write_answers

FOLDER = FIXTURES / "families"
# No two inputs may embed closer than this.
APART = 0.99
# These make a NaFlex batch ragged: the photos all have the same number of patches.
OTHER_GRIDS = [reference.PHOTOS / name for name in ["one-pixel.png", "1x20000.png"]]

IMAGE, TEXT = Encoder(64, 2, 96, 2), Encoder(32, 2, 64, 2)
SMALL_CLIP = Shape("clip", TEXT, TEXT, 8, 24, 32, dtype=torch.float16, context=24, vocabulary=CLIP_TOKENS)
XLM_TOKENS, GEMMA_TOKENS = len(vocabularies.xlm()), len(vocabularies.gemma())

VIT = {"image_size": 32, "layers": 2, "width": 64, "head_width": 32, "patch_size": 8, "mlp_ratio": 2.0}
# As in every published PE-Core, the rotary positions are those of the tower's own grid.
OWN_GRID = {"ref_feat_shape": (4, 4)}
TIMM = {"img_size": 32, "patch_size": 8, "embed_dim": 64, "depth": 2, "num_heads": 1, "mlp_ratio": 1.5}
SQUASH = {"mean": [0.5] * 3, "std": [0.5] * 3, "interpolation": "bicubic", "resize_mode": "squash"}


def text_cfg(**changes: Any) -> dict[str, Any]:
    sizes = {"context_length": 24, "vocab_size": CLIP_TOKENS, "width": 32, "heads": 2, "layers": 2}
    return sizes | {"mlp_ratio": 2.0} | changes


def timm_cfg(name: str, projection: str | None) -> dict[str, Any]:
    tower = {"timm_model_name": name, "timm_model_pretrained": False}
    return {"image_size": 32} | tower | {"timm_pool": "map", "timm_proj": projection}


MODELS: dict[str, seeded.Recipe] = {
    "open-clip-vit": OpenClip(
        {"embed_dim": 48, "quick_gelu": True, "vision_cfg": VIT, "text_cfg": text_cfg()},
        save_tokenizer=saving(vocabularies.clip),
    ),
    "open-clip-awkward": OpenClip(
        {
            "embed_dim": 20,
            "custom_text": True,
            "vision_cfg": VIT
            | {"image_size": 30, "patch_size": 7, "width": 48, "head_width": 24}
            | {"mlp_ratio": 2.3637, "ls_init_value": 0.1},
            "text_cfg": text_cfg(context_length=19, mlp_ratio=1.17, ls_init_value=0.1),
        },
        {"mean": [0.45, 0.35, 0.4], "std": [0.15, 0.25, 0.2], "interpolation": "bilinear"}
        | {"resize_mode": "longest", "fill_color": 120},
        vocabularies.write_clip_files,
        safetensors=False,
    ),
    "timm-siglip": OpenClip(
        {
            "embed_dim": 64,
            "init_logit_bias": -10,
            "custom_text": True,
            "vision_cfg": timm_cfg("vit_base_patch16_siglip_224", "none"),
            "text_cfg": text_cfg(
                vocab_size=len(vocabularies.t5()),
                hf_tokenizer_name="timm/ViT-B-16-SigLIP",
                tokenizer_kwargs={"clean": "canonicalize"},
                no_causal_mask=True,
                proj_bias=True,
                pool_type="last",
                norm_kwargs={"eps": 1e-6},
            ),
        },
        SQUASH,
        saving(vocabularies.t5),
        TIMM,
    ),
    "open-clip-resnet": OpenClip(
        {
            "embed_dim": 32,
            "quick_gelu": True,
            "vision_cfg": {"image_size": 64, "layers": [1, 2, 1, 1], "width": 16, "patch_size": None},
            "text_cfg": text_cfg(),
        },
        save_tokenizer=vocabularies.write_clip_files,
        sparse=True,
    ),
    "pe-core": OpenClip(
        {
            "embed_dim": 48,
            "vision_cfg": timm_cfg("vit_pe_core_base_patch16_224", None) | {"timm_model_kwargs": OWN_GRID},
            "text_cfg": text_cfg(context_length=16),
            "custom_text": True,
        },
        SQUASH | {"interpolation": "bilinear"},
        vocabularies.write_clip_files,
        TIMM | OWN_GRID,
    ),
    "open-clip-worldwide": OpenClip(
        {
            "embed_dim": 32,
            "vision_cfg": VIT | {"width": 32, "head_width": 16},
            "text_cfg": text_cfg(
                vocab_size=XLM_TOKENS, hf_tokenizer_name="facebook/xlm-v-base", pool_type="eos", eos_id=2
            ),
        },
        {"resize_mode": "squash"},
        saving(vocabularies.xlm),
    ),
    "naflex": Shape("siglip2", IMAGE, TEXT, 8, 64, 40, None, torch.float16, 24, GEMMA_TOKENS, max_patches=26),
    "metaclip2": Shape("metaclip_2", IMAGE, TEXT, 8, 48, 32, "gelu", torch.float16, 24, XLM_TOKENS),
    "sentence-transformers": SentenceTransformer(SMALL_CLIP),
    "sentence-transformers-saved": SentenceTransformer(SMALL_CLIP, saved_again=True),
}


def write_odd_crops() -> None:
    cat, rocket = reference.photos(reference.IMAGES[1:3])
    wide, tall = reference.ODD_CROPS
    rocket.crop((120, 140, 513, 427)).resize((131, 96)).quantize(64).save(wide, optimize=True)
    cat.transpose(Image.Transpose.ROTATE_90).resize((96, 137)).quantize(64).save(tall, optimize=True)


def main() -> None:
    FOLDER.mkdir(exist_ok=True)
    write_odd_crops()
    for name in sys.argv[1:] or MODELS:
        recipe, folder = MODELS[name], FOLDER / name
        shutil.rmtree(folder, ignore_errors=True)
        seeded.write(recipe, folder)
        shrunk = recipe.timm_arguments if isinstance(recipe, OpenClip) else None
        images = reference.ALL_IMAGES + (OTHER_GRIDS if name == "naflex" else [])
        answers = reference.answers(folder, images, reference.TEXTS, timm_arguments=shrunk)
        closest = closest_pair(answers.images), closest_pair(answers.texts)
        print(f"{name}: the closest images are at {closest[0]:.4f}, and texts at {closest[1]:.4f}")
        assert max(closest) < APART
        write_answers(folder, images, answers)


if __name__ == "__main__":
    main()
