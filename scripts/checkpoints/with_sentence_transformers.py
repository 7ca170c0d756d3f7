"""CLIP in the two layouts of sentence-transformers."""

import json
import tempfile
from dataclasses import dataclass
from pathlib import Path

from checkpoints.with_transformers import Shape, build

MODULE = {"idx": 0, "name": "0", "path": "0_CLIPModel", "type": "sentence_transformers.models.CLIPModel"}


@dataclass(frozen=True)
class SentenceTransformer:
    shape: Shape
    # As the library saves a model today. The published ones have the checkpoint in a folder of its own.
    saved_again: bool = False

    def save(self, folder: Path) -> None:
        if self.saved_again:
            import sentence_transformers

            with tempfile.TemporaryDirectory() as published:
                SentenceTransformer(self.shape).save(Path(published))
                model = sentence_transformers.SentenceTransformer(published, device="cpu")
                model.save(str(folder), create_model_card=False)
            return
        model, tokenizer, processor = build(self.shape)
        tokenizer.model_max_length = model.config.text_config.max_position_embeddings
        for part in (model, tokenizer, processor):
            part.save_pretrained(folder / "0_CLIPModel")
        (folder / "modules.json").write_text(json.dumps([MODULE], indent=2))
        versions = {"__version__": {"sentence_transformers": "2.0.0"}}
        (folder / "config_sentence_transformers.json").write_text(json.dumps(versions, indent=2))
