"""A webdataset shard as img2dataset writes one: a picture, its JSON and its caption for each sample."""

import hashlib
import io
import json
import random
import tarfile
from pathlib import Path

# The seeded models' small vocabulary has the common words whole, as CLIP's own has most words, and spells the
# rare ones letter by letter. A caption comes to about 25 tokens.
COMMON_WORDS = "a photo of cat dog cup coffee rocket on the launch pad and"
RARE_WORDS = "red vintage café 2019 women's – München"
WORDS = f"{COMMON_WORDS} " * 6 + RARE_WORDS
# Shorter than most captions on the web, and longer.
CAPTION_WORDS = (3, 30)
# A time with a fraction gives each member a PAX header, as in published shards.
MODIFIED = 1_650_000_000.5


def members(key: str, picture: bytes, seeded: random.Random) -> dict[str, bytes]:
    caption = " ".join(seeded.choices(WORDS.split(), k=seeded.randint(*CAPTION_WORDS))).capitalize()
    camera = {"Image Make": "Canon", "Image Orientation": "Horizontal (normal)", "EXIF ColorSpace": "sRGB"}
    metadata = {
        "similarity": seeded.uniform(0.28, 0.45),
        "caption": caption,
        "url": f"https://example.com/uploads/{seeded.getrandbits(128):032x}.jpg",
        "key": key,
        "status": "success",
        "error_message": None,
        "width": 256,
        "height": 256,
        "original_width": seeded.randint(256, 2000),
        "original_height": seeded.randint(256, 2000),
        "exif": json.dumps(camera if seeded.random() < 0.2 else {}),
        "sha256": hashlib.sha256(picture).hexdigest(),
    }
    return {"jpg": picture, "json": json.dumps(metadata, indent=4).encode(), "txt": caption.encode()}


def write_tar(path: Path, pictures: list[Path]) -> None:
    seeded = random.Random(0)
    with tarfile.open(path, "w") as tar:
        for index, picture in enumerate(pictures):
            key = f"{index:09}"
            for extension, content in members(key, picture.read_bytes(), seeded).items():
                member = tarfile.TarInfo(f"{key}.{extension}")
                member.size, member.mtime = len(content), MODIFIED
                tar.addfile(member, io.BytesIO(content))
