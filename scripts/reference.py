"""The right answers: a checkpoint's own library in f32, with Pillow's preprocessing."""

import gzip
import json
import logging
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
import transformers
from PIL import Image, ImageOps

PHOTOS = Path(__file__).resolve().parent.parent / "tests/fixtures/inputs/images"
IMAGES = [PHOTOS / name for name in ["plain.png", "cat-progressive.jpg", "rocket-640x427.jpg", "grey.jpg"]]
# At 32 and 64 pixels their centre crops start half way through a pixel, which libraries round differently.
ODD_CROPS = [PHOTOS.parent.parent / "families" / name for name in ["wide.png", "tall.png"]]
ALL_IMAGES = IMAGES + ODD_CROPS
TEXTS = [
    "a photo of a cat",
    "a photo of a dog",
    "The ROCKET's on the launch pad:  3, 2, 1!",
    "",
    "crème brûlée 猫",
    "coffee and " * 60,
]


@dataclass
class Answers:
    """A row for each image or text; `probabilities` has a row for each image and a column for each text."""

    images: torch.Tensor
    texts: torch.Tensor
    ids: torch.Tensor
    probabilities: torch.Tensor


def quieten() -> None:
    transformers.logging.disable_progress_bar()
    transformers.logging.set_verbosity_error()
    logging.getLogger("open_clip").setLevel(logging.ERROR)


def answers(
    folder: Path,
    images: Sequence[Path],
    texts: Sequence[str],
    device: str = "cpu",
    timm_arguments: dict[str, Any] | None = None,
) -> Answers:
    quieten()
    torch.backends.cuda.matmul.allow_tf32 = False
    # cuDNN would use TF32 for the patches, and is slow to start.
    torch.backends.cudnn.enabled = False
    with torch.no_grad():
        if (folder / "modules.json").exists():
            return from_sentence_transformers(folder, photos(images), list(texts), device)
        if (folder / "config.json").exists():
            return from_transformers(folder, photos(images), list(texts), device)
        return from_open_clip(folder, photos(images), list(texts), device, timm_arguments)


def photos(paths: Sequence[Path]) -> list[Image.Image]:
    return [ImageOps.exif_transpose(Image.open(path)).convert("RGB") for path in paths]


def scored(images: torch.Tensor, texts: torch.Tensor, ids: torch.Tensor, model: Any) -> Answers:
    """A model with a bias on its logits was trained with the sigmoid."""
    images, texts = (torch.nn.functional.normalize(rows, dim=1) for rows in (images, texts))
    logits = images @ texts.T * model.logit_scale.exp()
    bias = getattr(model, "logit_bias", None)
    probabilities = logits.softmax(dim=1) if bias is None else (logits + bias).sigmoid()
    return Answers(images.cpu(), texts.cpu(), ids.cpu(), probabilities.cpu())


def padded_ids(tokenizer: Any, model: Any, texts: list[str]) -> torch.Tensor:
    context = model.config.text_config.max_position_embeddings
    return tokenizer(
        texts, padding="max_length", max_length=context, truncation=True, return_tensors="pt"
    ).input_ids


def from_transformers(folder: Path, images: list[Image.Image], texts: list[str], device: str) -> Answers:
    model = transformers.AutoModel.from_pretrained(folder, dtype=torch.float32, attn_implementation="eager")
    family = model.config.model_type
    processor = {
        "siglip": transformers.SiglipImageProcessorPil,
        "siglip2": transformers.Siglip2ImageProcessorPil,
    }.get(family, transformers.CLIPImageProcessorPil)
    pixels = processor.from_pretrained(folder)(images, return_tensors="pt")
    # For NaFlex, AutoTokenizer would read even the first SigLIP's vocabulary as Gemma's.
    is_first = family == "siglip2" and (folder / "spiece.model").exists()
    kind = transformers.SiglipTokenizer if is_first else transformers.AutoTokenizer
    tokenizer = kind.from_pretrained(folder)
    if isinstance(tokenizer, transformers.GemmaTokenizer):
        # SigLIP 2 was trained on lower case alone, which its published tokenizer does not see to.
        texts = [text.lower() for text in texts]
    ids = padded_ids(tokenizer, model, texts)

    output = model.to(device)(input_ids=ids.to(device), **pixels.to(device))
    logits = output.logits_per_image.cpu()
    probabilities = logits.sigmoid() if family.startswith("siglip") else logits.softmax(dim=1)
    return Answers(output.image_embeds.cpu(), output.text_embeds.cpu(), ids, probabilities)


def from_sentence_transformers(
    folder: Path, images: list[Image.Image], texts: list[str], device: str
) -> Answers:
    import sentence_transformers

    model = sentence_transformers.SentenceTransformer(
        str(folder), device=device, model_kwargs={"dtype": torch.float32}
    )
    clip = model[0].auto_model
    embeddings = [model.encode(inputs, convert_to_tensor=True) for inputs in (images, texts)]
    return scored(embeddings[0], embeddings[1], padded_ids(model.tokenizer, clip, texts), clip)


def open_clip_model(folder: Path, timm_arguments: dict[str, Any] | None = None) -> tuple[Any, Any]:
    """The model, with the folder's weights if it has any, and its preprocessing."""
    import open_clip

    changes = {}
    if timm_arguments:
        vision = json.loads((folder / "open_clip_config.json").read_text())["model_cfg"]["vision_cfg"]
        changes["vision_cfg"] = vision | {"timm_model_kwargs": timm_arguments}
    model, _, preprocess = open_clip.create_model_and_transforms(
        f"local-dir:{folder}", pretrained_text=False, **changes
    )
    return model.eval(), preprocess


def open_clip_tokenizer(folder: Path) -> Any:
    """open_clip reads a small CLIP vocabulary only through `bpe_path`, so it is given the folder's merges."""
    import open_clip

    text = json.loads((folder / "open_clip_config.json").read_text())["model_cfg"]["text_cfg"]
    if text.get("hf_tokenizer_name") or text.get("vocab_size", 49408) == 49408:
        return open_clip.get_tokenizer(f"local-dir:{folder}")
    splitter = transformers.CLIPTokenizer.from_pretrained(folder).backend_tokenizer
    merges = json.loads(splitter.to_str())["model"]["merges"]
    with tempfile.NamedTemporaryFile() as file:
        Path(file.name).write_bytes(gzip.compress("\n".join(["#", *map(" ".join, merges)]).encode()))
        return open_clip.get_tokenizer(f"local-dir:{folder}", bpe_path=file.name)


def from_open_clip(
    folder: Path,
    images: list[Image.Image],
    texts: list[str],
    device: str,
    timm_arguments: dict[str, Any] | None,
) -> Answers:
    model, preprocess = open_clip_model(folder, timm_arguments)
    pixels, ids = torch.stack([*map(preprocess, images)]), open_clip_tokenizer(folder)(texts)
    model.to(device)
    return scored(model.encode_image(pixels.to(device)), model.encode_text(ids.to(device)), ids, model)
