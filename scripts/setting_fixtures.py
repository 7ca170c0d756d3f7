"""Writes tests/fixtures/settings.jsonl: transformers' answers for the tiny checkpoints with settings changed.

python scripts/setting_fixtures.py
"""

import json
import shutil
import string
import tempfile
from pathlib import Path
from typing import Any

import reference
from tiny_models import FIXTURES, rounded

IMAGE = reference.PHOTOS / "rocket-640x427.jpg"
TEXTS = ["A Photo of a CAT", "a dog </s> <|startoftext|>", "the rocket " + "and coffee " * 300 + "cup"]
PREPROCESSOR, SETTINGS, TOKENIZER = "preprocessor_config.json", "tokenizer_config.json", "tokenizer.json"

# For each file, the fields to set.
Edits = dict[str, dict[str, Any]]


def gemma(settings: dict[str, Any]) -> Edits:
    """A tokenizer of SigLIP 2's kind, which tells capitals from small letters."""
    tokens = ["<pad>", "</s>", "<unk>", "<bos>", "<mask>", "▁", *string.ascii_lowercase, *"APCT", "▁a", "at"]
    model = {
        "type": "BPE",
        "vocab": {token: id for id, token in enumerate(tokens)},
        "merges": [["▁", "a"], ["a", "t"]],
        "unk_token": "<unk>",
        "fuse_unk": True,
    }
    spaces = {"type": "Replace", "pattern": {"String": " "}, "content": "▁"}
    return {
        TOKENIZER: {"model": model, "normalizer": spaces, "pre_tokenizer": None},
        SETTINGS: {"tokenizer_class": "GemmaTokenizer", "pad_token": "<pad>"} | settings,
    }


LEFT_PADDING = {"strategy": "BatchLongest", "direction": "Left", "pad_id": 1, "pad_type_id": 0}
LEFT_CUT = {"direction": "Left", "max_length": 4, "strategy": "LongestFirst", "stride": 0}
CASES: dict[str, tuple[str, Edits]] = {
    "null_do_normalize": ("tiny-clip", {PREPROCESSOR: {"do_normalize": None}}),
    "null_do_rescale": ("tiny-siglip", {PREPROCESSOR: {"do_rescale": None}}),
    "null_do_center_crop": ("tiny-clip", {PREPROCESSOR: {"do_center_crop": None, "size": [32, 32]}}),
    "default_to_square": ("tiny-clip", {PREPROCESSOR: {"default_to_square": True, "size": 40}}),
    "use_square_size": ("tiny-clip", {PREPROCESSOR: {"use_square_size": True, "size": 224}}),
    "padding_side": ("tiny-siglip", {SETTINGS: {"padding_side": "left"}}),
    "truncation_side": ("tiny-clip", {SETTINGS: {"truncation_side": "left"}}),
    "sides_in_tokenizer_json": (
        "tiny-siglip",
        {TOKENIZER: {"padding": LEFT_PADDING | {"pad_token": "</s>"}, "truncation": LEFT_CUT}},
    ),
    "split_special_tokens": ("tiny-clip", {SETTINGS: {"split_special_tokens": True}}),
    "special_tokens_map": ("tiny-siglip", {"special_tokens_map.json": {"pad_token": "<pad>"}}),
    "siglip2": ("tiny-siglip", gemma({"padding_side": "right"})),
    "siglip2_with_no_padding_side": ("tiny-siglip", gemma({})),
}


def answers(name: str, model: str, edits: Edits, folder: Path) -> dict[str, Any]:
    shutil.copytree(FIXTURES / model, folder)
    for file, fields in edits.items():
        path = folder / file
        path.write_text(json.dumps((json.loads(path.read_text()) if path.exists() else {}) | fields))
    # SigLIP 2's model card leaves the lowering to its user.
    texts = [text.lower() for text in TEXTS] if name.startswith("siglip2") else TEXTS
    right = reference.answers(folder, [IMAGE], texts)
    rows = zip(TEXTS, right.ids.tolist(), map(rounded, right.texts), strict=True)
    return {
        "images": {IMAGE.name: rounded(right.images[0])},
        "texts": [{"text": text, "ids": ids, "embedding": embedding} for text, ids, embedding in rows],
    }


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch, (FIXTURES / "settings.jsonl").open("w") as out:
        for name, (model, edits) in CASES.items():
            right = answers(name, model, edits, Path(scratch) / name)
            print(json.dumps({"name": name, "model": model, "edits": edits, "answers": right}), file=out)


if __name__ == "__main__":
    main()
