"""The right answers: transformers in f32, with Pillow's preprocessing."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import torch
import transformers
from PIL import Image, ImageOps

PHOTOS = Path(__file__).resolve().parent.parent / "tests/fixtures/inputs/images"
IMAGES = [PHOTOS / name for name in ["plain.png", "cat-progressive.jpg", "rocket-640x427.jpg", "grey.jpg"]]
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


def answers(folder: Path, images: Sequence[Path], texts: Sequence[str], device: str = "cpu") -> Answers:
    transformers.logging.disable_progress_bar()
    transformers.logging.set_verbosity_error()
    torch.backends.cuda.matmul.allow_tf32 = False
    # cuDNN would use TF32 for the patches, and is slow to start.
    torch.backends.cudnn.enabled = False
    model = transformers.AutoModel.from_pretrained(folder, dtype=torch.float32, attn_implementation="eager")
    clip = model.config.model_type == "clip"

    processor = transformers.CLIPImageProcessorPil if clip else transformers.SiglipImageProcessorPil
    photos = [ImageOps.exif_transpose(Image.open(path)).convert("RGB") for path in images]
    pixels = processor.from_pretrained(folder)(photos, return_tensors="pt").pixel_values
    context = model.config.text_config.max_position_embeddings
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    ids = tokenizer(
        list(texts), padding="max_length", max_length=context, truncation=True, return_tensors="pt"
    )

    with torch.inference_mode():
        output = model.to(device)(input_ids=ids.input_ids.to(device), pixel_values=pixels.to(device))
    logits = output.logits_per_image.cpu()
    probabilities = logits.softmax(dim=1) if clip else logits.sigmoid()
    return Answers(output.image_embeds.cpu(), output.text_embeds.cpu(), ids.input_ids, probabilities)
