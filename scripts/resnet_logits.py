"""Writes transformers' logits for one photo to tests/fixtures/resnet-50.json.

python scripts/resnet_logits.py
"""

import json
from pathlib import Path

import torch
import transformers
from PIL import Image

FIXTURES = Path(__file__).resolve().parent.parent / "tests/fixtures"
MODEL = "microsoft/resnet-50"
IMAGE = "inputs/images/plain.png"


def main() -> None:
    model = transformers.AutoModelForImageClassification.from_pretrained(MODEL, dtype=torch.float32)
    processor = transformers.ConvNextImageProcessorPil.from_pretrained(MODEL)
    pixels = processor(Image.open(FIXTURES / IMAGE).convert("RGB"), return_tensors="pt").pixel_values
    with torch.inference_mode():
        logits = model(pixels).logits[0]
    answer = {
        "model": MODEL,
        "transformers": transformers.__version__,
        "image": IMAGE,
        "label": model.config.id2label[int(logits.argmax())],
        "logits": [round(logit, 5) for logit in logits.tolist()],
    }
    (FIXTURES / "resnet-50.json").write_text(json.dumps(answer) + "\n", encoding="utf-8")


if __name__ == "__main__":
    main()
