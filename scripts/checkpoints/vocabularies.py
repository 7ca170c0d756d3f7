"""Small tokenizers of each published kind. They know a few words, and spell or drop the rest."""

import itertools
import json
import string
from pathlib import Path
from typing import Any, cast

import tokenizers
import transformers

WORDS = ["a", "photo", "of", "cat", "dog", "cup", "coffee", "rocket", "on", "the", "launch", "pad", "and"]
PIECES = ["▁", *string.ascii_lowercase, *string.digits, *("▁" + word for word in WORDS)]


def merges_for(words: list[list[str]]) -> list[tuple[str, str]]:
    """The merges that join each word's parts from left to right."""
    pairs = (pair for parts in words for pair in zip(itertools.accumulate(parts), parts[1:], strict=False))
    return list(dict.fromkeys(pairs))


def numbered(tokens: list[str]) -> dict[str, int]:
    return {token: id for id, token in enumerate(tokens)}


def clip_vocabulary() -> tuple[dict[str, int], list[tuple[str, str]]]:
    """Every byte, the merges that spell WORDS, and the two special tokens last, as in CLIP's own."""
    letters = sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet())
    merges = merges_for([[*word[:-1], word[-1] + "</w>"] for word in WORDS])
    tokens = [*letters, *(letter + "</w>" for letter in letters), *map("".join, merges)]
    return numbered([*tokens, "<|startoftext|>", "<|endoftext|>"]), merges


def write_clip_files(folder: Path) -> None:
    """CLIP's tokenizer in its older form, which transformers no longer saves."""
    vocabulary, merges = clip_vocabulary()
    (folder / "vocab.json").write_text(json.dumps(vocabulary, ensure_ascii=False) + "\n", encoding="utf-8")
    (folder / "merges.txt").write_text("\n".join(["#version: 0.2", *map(" ".join, merges), ""]))


def clip() -> Any:
    vocabulary, merges = clip_vocabulary()
    # It takes pairs, whatever its annotation says.
    return transformers.CLIPTokenizer(vocabulary, cast(Any, merges))


def siglip() -> Any:
    pieces = ["<pad>", "</s>", "<unk>", *PIECES]
    tokenizer = tokenizers.Tokenizer(tokenizers.models.Unigram([(piece, -1.0) for piece in pieces], 2))
    tokenizer.normalizer = tokenizers.normalizers.Lowercase()
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.Metaspace()
    tokenizer.post_processor = tokenizers.processors.TemplateProcessing(
        "$A </s>", special_tokens=[("</s>", 1)]
    )
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=tokenizer, eos_token="</s>", pad_token="</s>"
    )


def t5() -> Any:
    """The first SigLIP's in timm's repositories. It keeps case and punctuation: open_clip removes them."""
    pieces = ["<pad>", "</s>", "<unk>", *PIECES]
    return transformers.T5Tokenizer([(piece, -1.0) for piece in pieces], extra_ids=0, pad_token="</s>")


def gemma() -> Any:
    """SigLIP 2's."""
    merges = merges_for([[*start, *word] for word in WORDS for start in ("▁", "")])
    tokens = ["<pad>", "<eos>", "<bos>", "<unk>", "<mask>", *(f"<0x{byte:02X}>" for byte in range(256))]
    tokens += ["▁", *string.ascii_lowercase, *string.digits, *map("".join, merges)]
    return transformers.Siglip2Tokenizer(
        numbered(tokens), cast(Any, merges), add_bos_token=False, add_eos_token=True, padding_side="right"
    )


def xlm() -> Any:
    """MetaCLIP 2's. Its end token is not its highest, and it keeps case."""
    pieces = ["<s>", "<pad>", "</s>", "<unk>", *PIECES, *string.ascii_uppercase, *"',:!猫", "<mask>"]
    return transformers.XLMRobertaTokenizer([(piece, -1.0) for piece in pieces])
