"""Compares --precision int8 with f32 on the CPU, for your own images and texts.

    python scripts/int8_accuracy.py target/release/ferroclip MODEL IMAGES TEXTS [OPTION]...

IMAGES is a folder, and TEXTS a file with a text on each line. The options, such as --kernels ampere, are
for the run in eight bits. Exits with 1 if the cosines fall short of the aim.
"""

import json
import subprocess
import sys

import numpy as np
from numpy.typing import NDArray

LEAST_MEAN = 0.9993
LEAST = 0.998


def embed(command: list[str]) -> NDArray[np.float64]:
    output = subprocess.run(command, stdout=subprocess.PIPE, encoding="utf-8", check=True).stdout
    return np.array([json.loads(line)["embedding"] for line in output.split("\n") if line])


def main() -> None:
    if len(sys.argv) < 5:
        sys.exit(__doc__)
    program, model, images, texts, *options = sys.argv[1:]
    all_well = True
    for kind, inputs in [("images", [images]), ("texts", ["--texts", texts])]:
        command = [program, "embed", "--model", model, *inputs]
        exact, rounded = (
            embed([*command, "--device", "cpu"]),
            embed([*command, "--precision", "int8", *options]),
        )
        cosines = (exact * rounded).sum(axis=1)
        print(f"{len(cosines)} {kind}: mean cosine {cosines.mean():.5f}, least {cosines.min():.5f}")
        all_well &= cosines.mean() >= LEAST_MEAN and cosines.min() >= LEAST
    sys.exit(not all_well)


if __name__ == "__main__":
    main()
