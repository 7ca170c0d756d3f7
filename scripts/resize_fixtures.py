"""Writes checksums of what open_clip's and NaFlex's own preprocessing make of images of many sizes."""

import random
from collections.abc import Iterator
from typing import Any

import numpy as np
from open_clip.transform import image_transform
from pillow_fixtures import FIXTURES, checksum, noise, write_lines
from transformers.models.siglip2.image_processing_pil_siglip2 import get_image_size_for_max_num_patches

PATCH = 4
FILL = 120


def cases() -> Iterator[dict[str, Any]]:
    seeded = random.Random(0)
    sizes = [(1, 1), (1, 2000), (2000, 1), (32, 32), (33, 32), (35, 32), (32, 37), (64, 5), (640, 427)]
    sizes += [(seeded.randint(1, 150), seeded.randint(1, 150)) for _ in range(20)]
    for width, height in sizes:
        image = noise(width, height)
        for mode in ["shortest", "longest"]:
            for target in [(32, 32), (25, 16)]:
                transform = image_transform(target[::-1], is_train=False, resize_mode=mode, fill_color=FILL)
                resize, crop = transform.transforms[:2]
                pixels = np.asarray(crop(resize(image))).tobytes()
                yield {"image": image.size, "rule": {mode: target}, "checksum": checksum(pixels)}
        for most in [1, 26, 256]:
            rows, columns = get_image_size_for_max_num_patches(height, width, PATCH, most)
            pixels = image.resize((columns, rows), 3).tobytes()
            yield {"image": image.size, "rule": {"patches": most}, "checksum": checksum(pixels)}


if __name__ == "__main__":
    write_lines(FIXTURES / "pillow" / "family_resizes.jsonl", list(cases()))
