"""Puts a folder's photos into a FAISS index, and searches it by text.

python faiss_index.py MODEL FOLDER 'a red bicycle'
"""

import sys
from pathlib import Path

import faiss
import ferroclip

name, folder, query = sys.argv[1:]
model = ferroclip.Model(name)
paths = sorted(Path(folder).rglob("*.jpg"))

# Embeddings have unit length, so their inner product is their cosine.
index = faiss.IndexFlatIP(model.dimension)
index.add(model.embed_images(paths, progress=True))

cosines, rows = index.search(model.embed_texts([query]), min(5, len(paths)))
for cosine, row in zip(cosines[0], rows[0], strict=True):
    print(f"{cosine:.4f} {paths[row]}")
