"""Measures the pattern with which libjxl dithers, for host/input/image/jxl/dither.rs.

Needs pillow-jxl-plugin, and imagecodecs to write a file of 7 bits a sample.
"""

import io
from pathlib import Path

import imagecodecs
import numpy as np
import pillow_jxl  # noqa: F401 (importing it registers it)
from PIL import Image

PATTERN = Path(__file__).resolve().parent.parent / "host/input/image/jxl/dither.bin"
SIDE = 32


def main() -> None:
    # In 8 bits, level `n` is `2n + n/127`. So a square of each level shows every fraction at every place.
    levels = np.arange(127, dtype=np.uint8).repeat(SIDE * SIDE).reshape(-1, SIDE)
    file = imagecodecs.jpegxl_encode(levels, lossless=True, bitspersample=7)
    rounded_up = np.asarray(Image.open(io.BytesIO(file))) - 2 * levels
    assert rounded_up.max() == 1
    PATTERN.write_bytes(rounded_up.reshape(-1, SIDE, SIDE).sum(axis=0, dtype=np.uint8).tobytes())


if __name__ == "__main__":
    main()
