"""Prints the pairs of photos in a folder that look the same.

python near_duplicates.py MODEL FOLDER 0.95
"""

import sys
from pathlib import Path

import ferroclip
import numpy as np

BLOCK_ROWS = 1024

name, folder, least_cosine = sys.argv[1:]
paths = sorted(Path(folder).rglob("*.jpg"))
# A bad file's row is NaN, which passes no comparison.
images = ferroclip.Model(name).embed_images(paths, on_error=lambda error: print(error, file=sys.stderr))

# Each block against the rows from its own onward, since all the cosines at once would not fit in memory.
for start in range(0, len(paths), BLOCK_ROWS):
    cosines = images[start : start + BLOCK_ROWS] @ images[start:].T
    for a, b in np.argwhere(np.triu(cosines >= float(least_cosine), k=1)):
        print(f"{cosines[a, b]:.4f} {paths[start + a]} {paths[start + b]}")
