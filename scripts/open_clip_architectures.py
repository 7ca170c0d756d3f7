"""Gives a ferroclip program every architecture that open_clip ships, and says which it loads.

    python scripts/open_clip_architectures.py target/release/ferroclip [WORD]... [--layers N]

With WORDs, only architectures whose name holds one of them are tried. Needs no network. A refusal must be
one line, and must come from the configuration alone. The rest get weights of the right shapes in a sparse
file. With --layers they also get seeded weights at that depth, and are compared with open_clip.
Exits with 1 if anything falls short.
"""

import json
import math
import os
import subprocess
import sys
import tempfile
from collections import Counter
from dataclasses import replace
from pathlib import Path

import open_clip
import parity
import reference
import torch
from checkpoints import vocabularies
from checkpoints.with_open_clip import OpenClip, Published, saving

WEIGHTS = "open_clip_model.safetensors"


def published(name: str) -> OpenClip:
    """With a small tokenizer of the right kind, if it names one of transformers'."""
    recipe = Published(name).recipe()
    named = recipe.model_cfg.get("text_cfg", {}).get("hf_tokenizer_name")
    if not named:
        return recipe
    kinds = {"SigLIP2": vocabularies.gemma, "xlm": vocabularies.xlm}
    tokenizer = next((tokenizer for word, tokenizer in kinds.items() if word in named), vocabularies.t5)
    return replace(recipe, save_tokenizer=saving(tokenizer))


def shallow(recipe: OpenClip, layers: int) -> OpenClip:
    vision, text = recipe.model_cfg["vision_cfg"], recipe.model_cfg["text_cfg"] | {"layers": layers}
    if recipe.save_tokenizer:
        text["vocab_size"] = 1000
    if "timm_model_name" in vision:
        recipe = replace(recipe, timm_arguments={"depth": layers})
    else:
        vision = vision | {"layers": [layers] * 4 if isinstance(vision["layers"], list) else layers}
    return replace(recipe, model_cfg=recipe.model_cfg | {"vision_cfg": vision, "text_cfg": text})


def write_zeros(name: str, path: Path) -> None:
    """A safetensors file of the architecture's shapes, whose values take no room on the disk."""
    with torch.device("meta"):
        tensors = open_clip.create_model(name, device="meta").state_dict()
    header, end = {}, 0
    for key, tensor in tensors.items():
        start, end = end, end + 2 * math.prod(tensor.shape)
        header[key] = {"dtype": "F16", "shape": list(tensor.shape), "data_offsets": [start, end]}
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    with path.open("wb") as file:
        file.write(len(text).to_bytes(8, "little") + text)
        file.seek(end - 1, os.SEEK_CUR)
        # A file that ends in zeros is taken for an unfinished copy.
        file.write(b"\x01")


def refusal(program: parity.Program, folder: Path) -> str:
    """What the program says against a model; empty if it loads."""
    command = [str(program.path), "info", "--model", str(folder)]
    result = subprocess.run(command, capture_output=True, encoding="utf-8")
    said = result.stderr.strip().replace(f"{folder}/", "") or f"exit {result.returncode}"
    return said if result.returncode else ""


def compare(program: parity.Program, recipe: OpenClip, folder: Path) -> tuple[str, str]:
    recipe.save(folder)
    right = reference.answers(
        folder, reference.IMAGES, reference.TEXTS, program.device, recipe.timm_arguments
    )
    try:
        runs = torch.stack([program.embed(folder, kernels) for kernels in program.kernel_sets])
    except subprocess.CalledProcessError as error:
        return "FAILED", error.stderr.strip()
    cosines = parity.cosines(runs, torch.cat([right.images, right.texts]))
    images, texts = (part.min().item() for part in cosines.split([len(right.images), len(right.texts)], 1))
    closest = max(parity.closest_pair(right.images), parity.closest_pair(right.texts))
    well = images >= parity.RIGHT and texts >= parity.RIGHT and closest <= parity.APART
    return (
        "loads" if well else "FAILED",
        f"images {images:.7f}, texts {texts:.7f}, closest pair {closest:.4f}",
    )


def verdict(program: parity.Program, name: str, folder: Path, layers: int | None) -> tuple[str, str]:
    recipe = published(name)
    recipe.save_config(folder)
    if recipe.save_tokenizer:
        recipe.save_tokenizer(folder)
    if WEIGHTS not in (said := refusal(program, folder)):
        return "refused" if len(said.splitlines()) == 1 else "FAILED", said
    write_zeros(name, folder / WEIGHTS)
    if said := refusal(program, folder):
        return "FAILED", f"refused only once it had the weights: {said}"
    (folder / WEIGHTS).unlink()
    return compare(program, shallow(recipe, layers), folder) if layers else ("loads", "")


def main() -> None:
    parser = parity.program_parser(__doc__)
    parser.add_argument("words", nargs="*", metavar="WORD")
    parser.add_argument("--layers", type=int, help="also compare embeddings, with this many layers")
    arguments = parser.parse_intermixed_args()
    names = [
        name for name in open_clip.list_models() if any(word in name for word in arguments.words or [""])
    ]
    if not names:
        parser.error("no architecture has any of those words in its name")

    reference.quieten()
    program, counts = parity.Program.of(arguments), Counter[str]()
    for name in names:
        with tempfile.TemporaryDirectory() as folder:
            outcome, detail = verdict(program, name, Path(folder), arguments.layers)
        print(f"{name:<40}{outcome:<9}{detail}".rstrip(), flush=True)
        counts[outcome] += 1
    print(
        f"open_clip {open_clip.__version__}:", ", ".join(f"{count} {word}" for word, count in counts.items())
    )
    sys.exit(1 if counts["FAILED"] else 0)


if __name__ == "__main__":
    main()
