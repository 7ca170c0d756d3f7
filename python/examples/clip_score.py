"""Prints the photos whose captions fit them. The caption of cat.jpg is in cat.txt.

python clip_score.py MODEL FOLDER 0.05

Cosines differ from model to model, so choose the least one by looking at a sample.
"""

import sys
from pathlib import Path

import ferroclip
import numpy as np

name, folder, least_cosine = sys.argv[1:]
model = ferroclip.Model(name)
paths = [path for path in sorted(Path(folder).rglob("*.jpg")) if path.with_suffix(".txt").exists()]

images = model.embed_images(paths, on_error=lambda error: print(error, file=sys.stderr))
texts = model.embed_texts(path.with_suffix(".txt").read_text("utf-8-sig").strip() for path in paths)
for cosine, path in zip(np.einsum("ij,ij->i", images, texts), paths, strict=True):
    if cosine >= float(least_cosine):
        print(f"{cosine:.4f} {path}")
