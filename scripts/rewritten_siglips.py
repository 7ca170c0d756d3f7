"""Puts trained weights through the paths of timm's SigLIP and of NaFlex.

    python scripts/rewritten_siglips.py target/release/ferroclip FOLDER [MODEL]...

A MODEL is the id or folder of a SigLIP B/16 at 224 pixels, as transformers saves it. Each is written into
FOLDER in open_clip's layout and as NaFlex, unless it is there already. Then each copy's own library is
compared with the original, and ferroclip with that library. Exits with 1 if anything falls short.
"""

import re
import shutil
import sys
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import huggingface_hub
import parity
import reference
import seeded
import torch
import transformers
from checkpoints.with_open_clip import Published

TRAINED = ["google/siglip-base-patch16-224", "google/siglip2-base-patch16-224"]
TOKENIZER_FILES = ["tokenizer.json", "tokenizer_config.json", "special_tokens_map.json", "spiece.model"]
# timm's tower has the exact GELU where transformers' has the tanh, so a copy cannot be as close as RIGHT.
SAME_MODEL = 0.999

# From transformers' names to open_clip's, in order.
TIMM_NAMES = [
    (r"^vision_model", "visual.trunk"),
    (r"^text_model", "text"),
    (r"embeddings\.patch_embedding", "patch_embed.proj"),
    (r"trunk\.embeddings\.position_embedding\.weight", "trunk.pos_embed"),
    (r"embeddings\.position_embedding\.weight", "positional_embedding"),
    (r"embeddings\.token", "token"),
    (r"trunk\.encoder\.layers", "trunk.blocks"),
    (r"encoder\.layers", "transformer.resblocks"),
    (r"(trunk.*)layer_norm", r"\1norm"),
    (r"(trunk.*)self_attn\.in_proj_", r"\1attn.qkv."),
    (r"(trunk.*)(self_attn|attention)\.out_proj", r"\1\2.proj"),
    (r"self_attn", "attn"),
    (r"post_layernorm", "norm"),
    (r"trunk\.head\.(attention\.)?", "trunk.attn_pool."),
    (r"probe", "latent"),
    (r"layernorm", "norm"),
    (r"final_layer_norm", "ln_final"),
    (r"layer_norm", "ln_"),
    (r"(text.*)fc1", r"\1c_fc"),
    (r"(text.*)fc2", r"\1c_proj"),
    (r"text\.head", "text.text_projection"),
]


def load(source: Path) -> Any:
    return transformers.SiglipModel.from_pretrained(source, dtype=torch.float32)


def copy_tokenizer(source: Path, folder: Path) -> None:
    for name in TOKENIZER_FILES:
        if (source / name).exists():
            shutil.copyfile(source / name, folder / name)


def timm_weights(weights: dict[str, torch.Tensor]) -> dict[str, torch.Tensor]:
    for name in [name for name in weights if ".q_proj." in name]:
        parts = [weights.pop(name.replace("q_proj", f"{part}_proj")) for part in "qkv"]
        weights[name.replace("q_proj.", "in_proj_")] = torch.cat(parts)
    renamed = {}
    for name, tensor in weights.items():
        for pattern, replacement in TIMM_NAMES:
            name = re.sub(pattern, replacement, name)
        renamed[name] = tensor
    for kind in ("weight", "bias"):
        query, key, value = renamed.pop(f"visual.trunk.attn_pool.in_proj_{kind}").chunk(3)
        renamed[f"visual.trunk.attn_pool.q.{kind}"] = query
        renamed[f"visual.trunk.attn_pool.kv.{kind}"] = torch.cat([key, value])
    renamed["visual.trunk.pos_embed"] = renamed["visual.trunk.pos_embed"][None]
    return renamed | {name: renamed[name].squeeze() for name in ("logit_scale", "logit_bias")}


@dataclass(frozen=True)
class AsTimm:
    source: Path

    def save(self, folder: Path) -> None:
        original = load(self.source)
        is_first = original.config.text_config.vocab_size == 32000
        recipe = Published("ViT-B-16-SigLIP" if is_first else "ViT-B-16-SigLIP2").recipe()
        recipe.save_config(folder)
        model, _ = reference.open_clip_model(folder)
        model.load_state_dict(timm_weights(original.state_dict()))
        replace(recipe, dtype=torch.float32).save_model(model, folder)
        copy_tokenizer(self.source, folder)


@dataclass(frozen=True)
class AsNaFlex:
    source: Path

    def save(self, folder: Path) -> None:
        original = load(self.source)
        text = {"vocab_size": original.config.text_config.vocab_size}
        with torch.device("meta"):
            config = transformers.Siglip2Config(text_config=text, vision_config={"num_patches": 14 * 14})
            model = transformers.Siglip2Model(config)
        # NaFlex projects a patch with its channels last.
        weights, name = original.state_dict(), "vision_model.embeddings.patch_embedding.weight"
        weights[name] = weights[name].permute(0, 2, 3, 1).flatten(1)
        model.load_state_dict(weights, assign=True)
        model.save_pretrained(folder)
        transformers.Siglip2ImageProcessorPil(max_num_patches=14 * 14).save_pretrained(folder)
        copy_tokenizer(self.source, folder)


def sample(model: Path) -> torch.Tensor:
    """The embeddings of a photo that no layout resizes, and of a text that none cleans."""
    with tempfile.NamedTemporaryFile(suffix=".png") as square:
        reference.photos(reference.IMAGES)[1].crop((60, 40, 284, 264)).save(square.name)
        answers = reference.answers(model, [Path(square.name)], ["a photo of a cat"])
    return torch.cat([answers.images, answers.texts])


def main() -> None:
    parser = parity.program_parser(__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("models", nargs="*", metavar="MODEL", help=f"default: {', '.join(TRAINED)}")
    arguments = parser.parse_args()
    reference.quieten()
    program, all_well = parity.Program.of(arguments), True

    print(parity.HEADING, flush=True)
    for name in arguments.models or TRAINED:
        source = Path(name if Path(name).is_dir() else huggingface_hub.snapshot_download(name))
        original, short_name = sample(source), Path(name).name.removesuffix("-base-patch16-224")
        recipes: dict[str, seeded.Recipe] = {"timm": AsTimm(source), "naflex": AsNaFlex(source)}
        for layout, recipe in recipes.items():
            copy = seeded.write(recipe, arguments.folder / f"{short_name}-{layout}")
            if (cosine := parity.cosines(sample(copy), original).min().item()) < SAME_MODEL:
                sys.exit(f"{copy} is not the original: its own library puts it at cosine {cosine}")
            all_well &= parity.check(program, arguments.folder, str(copy), torch.get_num_threads())
    sys.exit(0 if all_well else 1)


if __name__ == "__main__":
    main()
