"""Writes the token ids that open_clip gives awkward texts, for a unit test to compare with.

    python scripts/open_clip_texts.py
    python scripts/open_clip_texts.py --random 5000 --out many.jsonl [TOKENIZER]...
    OPEN_CLIP_TEXTS=many.jsonl cargo test --lib texts_get_the_ids_of_open_clip

The first writes the fixture. A TOKENIZER is a folder with the files of one of transformers'.
"""

import argparse
import html
import itertools
import json
import os
import random
import shutil
import tempfile
from pathlib import Path
from typing import Any

import open_clip
import reference
import torch
from ftfy.badness import is_bad
from open_clip.transformer import text_global_pool

ROOT = Path(__file__).resolve().parent.parent
FAMILIES = ROOT / "tests/fixtures/families"
TOKENIZER_FILES = ["tokenizer*", "special_tokens_map.json", "*.model", "vocab.json", "merges.txt"]


def misread(text: str) -> str:
    """As a program shows it that takes UTF-8 for Windows-1252."""
    return text.encode().decode("sloppy-windows-1252")


SOUND = [
    *(
        "",
        " ",
        "A Photo of a CAT.",
        "sea_waves, 3.14 km²",
        "the dog's, I'LL, we’ve, 'tis",
        "a\tb\r\nc\u2028d",
    ),
    *(
        "“quoted” ‘twice’ „so‟",
        "ﬁne ﬂour ĳs ǅ ﬅ ŉ",
        "ＦＵＬＬ\u3000ｗｉｄｔｈ！ ｶﾞｷﾞ ￦",
        "e\u0301 A\u030a \u212b",
    ),
    *("ΟΔΥΣΣΕΥΣ Σ", "İstanbul STRAẞE", "Кошка на окне", "猫と犬。한국어", "قطة ١٢٣", "बिल्ली แมว", "it'ſ"),
    *("👩\u200d👩\u200d👧 ❤\ufe0f 🇫🇷", "no\xa0break\u200bzero\xadsoft", "\ufeffmark\ufffc\u206a", "½ Ⅷ ① …™"),
    *("\x00nul\x07\x0b\x0c\x1c\x1f\x7f", "\x1b[31;1mred\x1b[0m", "\x80 \x85 \x93so\x94 \x81", "▁under ▁"),
    *("NESCAFÉ® CAFÉ™", "SÃO PAULO, IRMÃ E MÃE", "Ångström, déjà vu…", "«Voilà» ¿qué?", "Größe 5 × 3 ± ½"),
]
ENTITIES = [
    *(
        "&amp; &lt;b&gt; &quot;",
        "&amp;amp;amp;amp;",
        "&rsquo;s &#8217;s &#x2019;s",
        "<b>&rsquo;s &amp;amp;lt;",
    ),
    *("&eacute &EACUTE; &Eacute; &notit; &copy2020", "AT&T &; &# &#; &unknown; a&b=c&para=1", "&nbsp;&#160;"),
    *("&#0; &#1; &#11; &#13; &#128; &#129; &#xD800; &#x110000; &#59;", "&#xFFFF; &#xFDD0; &#99999999999999;"),
    "&rsquo;\n<i>\n&rsquo;",
]
SPECIAL = [
    *(
        "a <end_of_text> b",
        "<start_of_text>a",
        "<END_OF_TEXT>",
        "a!<end_of_text><end_of_text>",
        "a<|endoftext|>",
    ),
    *("a </s> b<s>", "<pad> <unk> <mask>", "a<eos>b <bos>"),
]
MISREAD = [
    *map(misread, ["café crème", "it’s “fine” – no", "Кошка", "猫と犬", "😀 ok", "£5 ©", "voilà le chat"]),
    misread(misread("déjà vu")),
    misread("voilà le chat").replace("\xa0", " "),
    misread("“lost”").replace("\x9d", "\ufffd"),
    "naïve — " + misread("naïve"),
    "it’s".encode().decode("latin-1"),
]
TEXTS = [*SOUND, *ENTITIES, *SPECIAL, *MISREAD, "coffee and " * 60, "猫" * 100]


def cases(tokenizers: list[Path]) -> list[tuple[Path, dict[str, Any]]]:
    """Folders with a tokenizer's files, and a `text_cfg` for each."""
    named = {"hf_tokenizer_name": "any/name", "context_length": 40, "vocab_size": 1 << 20}
    last = named | {"pool_type": "last", "no_causal_mask": True}
    canonical = {"tokenizer_kwargs": {"clean": "canonicalize"}}
    return [
        (FAMILIES, {}),
        (FAMILIES, {"tokenizer_kwargs": {"clean": "whitespace"}}),
        (FAMILIES, canonical),
        (
            FAMILIES,
            {
                "tokenizer_kwargs": {"clean": "whitespace_underscore"},
                "pool_type": "last",
                "context_length": 9,
            },
        ),
        (FAMILIES / "open-clip-vit", {"vocab_size": 547, "context_length": 12}),
        (FAMILIES / "pe-core", {"vocab_size": 547, "context_length": 12}),
        (FAMILIES / "open-clip-worldwide", named | {"pool_type": "eos", "eos_id": 2}),
        (FAMILIES / "open-clip-worldwide", named),
        (FAMILIES / "timm-siglip", last | canonical | {"context_length": 16}),
        *((folder.resolve(), last | more) for folder in tokenizers for more in ({}, canonical)),
    ]


def pooled_ids(folder: Path, text_cfg: dict[str, Any], texts: list[str]) -> list[list[int]]:
    """Each text's ids, up to the one that is pooled."""
    with tempfile.TemporaryDirectory() as name:
        copy = Path(name)
        for file in (file for pattern in TOKENIZER_FILES for file in folder.glob(pattern)):
            shutil.copyfile(file, copy / file.name)
        (copy / "open_clip_config.json").write_text(json.dumps({"model_cfg": {"text_cfg": text_cfg}}))
        ids = reference.open_clip_tokenizer(copy)(texts)
    positions = torch.arange(ids.shape[1]).expand_as(ids)
    pooled = text_global_pool(positions, ids, text_cfg.get("pool_type", "argmax"), text_cfg.get("eos_id"))
    return [row[: last + 1] for row, last in zip(ids.tolist(), pooled.tolist(), strict=True)]


def random_texts(count: int) -> list[str]:
    """Pieces of the awkward texts, joined anew. Those that ftfy takes for mojibake stay out."""
    generator = random.Random(1)

    def piece() -> str:
        text = generator.choice(SOUND + ENTITIES + SPECIAL)
        start = generator.randint(0, len(text))
        return generator.choice([text, text[start : start + 8]]) + generator.choice(["", " "])

    texts = ("".join(piece() for _ in range(generator.randint(1, 4))) for _ in itertools.count())
    return list(itertools.islice((text for text in texts if not is_bad(html.unescape(text))), count))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("tokenizers", type=Path, nargs="*", metavar="TOKENIZER")
    parser.add_argument("--random", type=int, default=0, help="add this many random texts")
    parser.add_argument("--out", type=Path, default=FAMILIES / "texts.jsonl")
    arguments = parser.parse_args()
    reference.quieten()
    texts = TEXTS + random_texts(arguments.random)
    with arguments.out.open("w") as out:
        for folder, text_cfg in cases(arguments.tokenizers):
            ids = list(zip(texts, pooled_ids(folder, text_cfg, texts), strict=True))
            case = {"folder": os.path.relpath(folder, ROOT), "text_cfg": text_cfg, "ids": ids}
            print(json.dumps(case, separators=(",", ":")), file=out)
    print(f"open_clip {open_clip.__version__}: {len(texts)} texts")


if __name__ == "__main__":
    main()
