"""Writes tests/fixtures/pillow: small images of many kinds, and checksums of what Pillow makes of them.

    python scripts/pillow_fixtures.py

Needs ImageMagick's `convert` for the kinds that Pillow reads but does not write.
"""

import io
import json
import random
import struct
import subprocess
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageOps
from transformers.image_transforms import center_crop, get_resize_output_image_size

FIXTURES = Path(__file__).resolve().parent.parent / "tests/fixtures"
ORIENTATION = 0x112


def checksum(data: bytes) -> int:
    """32-bit FNV-1a."""
    value = 0x811C9DC5
    for byte in data:
        value = (value ^ byte) * 0x01000193 % 2**32
    return value


def noise(width: int, height: int) -> Image.Image:
    """The same pixels as `noise` in host/resize/tests.rs."""
    index = np.arange(width * height * 3, dtype=np.uint32)
    return Image.frombytes("RGB", (width, height), ((index * index * 2654435761) >> 24).astype(np.uint8))


def encode(image: Image.Image, kind: str, **options: Any) -> bytes:
    file = io.BytesIO()
    image.save(file, kind, **options)
    return file.getvalue()


def turned(code: int) -> Image.Exif:
    exif = Image.Exif()
    exif[ORIENTATION] = code
    return exif


def kinds(photo: Image.Image) -> Iterator[tuple[str, bytes]]:
    ramp = Image.linear_gradient("L").resize(photo.size)
    alpha = Image.merge("RGBA", [*photo.split(), ramp])
    cmyk = Image.merge("CMYK", [*ImageOps.invert(photo).split(), ramp])
    palette = photo.quantize(50)

    yield "420-low-quality.jpg", encode(photo, "JPEG", subsampling=2, quality=5)
    yield "422.jpg", encode(photo, "JPEG", subsampling=1)
    yield "444-progressive.jpg", encode(photo, "JPEG", subsampling=0, progressive=True)
    yield "restarts.jpg", encode(photo, "JPEG", restart_marker_blocks=2)
    yield "rgb.jpg", encode(photo, "JPEG", keep_rgb=True)
    yield "cmyk.jpg", encode(cmyk, "JPEG")
    yield "xmp-6.jpg", encode(photo, "JPEG", xmp=b'<rdf:Description tiff:Orientation="6"/>')
    jpeg = encode(photo, "JPEG")
    yield "stray-bytes.jpg", jpeg.replace(b"\xff\xdb", b"stray\xff\xdb", 1)[:-2] + b"stray\xff\xd9"

    for code in range(2, 10):
        yield f"exif-{code}.jpg", encode(photo, "JPEG", exif=turned(code))
    for kind in ["png", "webp", "tiff"]:
        yield f"exif-6.{kind}", encode(photo, kind, exif=turned(6))
    png, chunk = encode(photo, "PNG"), b"eXIf" + turned(8).tobytes()[6:]
    chunk = struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk))
    yield "exif-after-pixels.png", png[:-12] + chunk + png[-12:]

    for kind in ["gif", "png", "webp", "tiff"]:
        yield f"two-frames.{kind}", encode(photo, kind, save_all=True, append_images=[photo.rotate(90)])
    for kind in ["png", "bmp", "tiff"]:
        yield f"one-bit.{kind}", encode(photo.convert("1"), kind)
        yield f"palette.{kind}", encode(palette, kind)
    for kind in ["png", "tiff"]:
        yield f"grey-alpha.{kind}", encode(alpha.convert("LA"), kind)
    yield "transparent.gif", encode(palette, "GIF", transparency=3)
    for name, options, canvas in [
        ("small-frame.gif", {}, (40, 30)),
        ("small-transparent-frame.gif", {"transparency": 3}, (40, 30)),
        ("large-frame.gif", {}, (20, 10)),
    ]:
        gif, size = encode(palette, "GIF", **options), struct.pack("<HH", *photo.size)
        moved = gif[10:].replace(b",\0\0\0\0" + size, b",\5\0\3\0" + size, 1)
        yield name, gif[:6] + struct.pack("<HH", *canvas) + moved
    yield "alpha.webp", encode(alpha, "WEBP")
    yield "alpha-lossless.webp", encode(alpha, "WEBP", lossless=True)
    yield "rgb.bmp", encode(photo, "BMP")
    yield "cmyk-lzw.tiff", encode(cmyk, "TIFF", compression="tiff_lzw")
    yield "jpeg.tiff", encode(photo, "TIFF", compression="jpeg")
    yield "big-palette.tiff", encode(palette, "TIFF", big_tiff=True)

    for name, arguments in {
        "ycck.jpg": "-colorspace cmyk -sampling-factor 2x2",
        "interlaced-16-bit.png": "-blur 1x1 -define png:bit-depth=16 -interlace PNG",
        "555.bmp": "-define bmp:subtype=RGB555",
        "565.bmp": "-define bmp:subtype=RGB565",
        "run-length.bmp": "-colors 50 -compress rle",
        "big-endian-16-bit.tiff": "-blur 1x1 -depth 16 -define tiff:endian=msb -orient right-top",
        "planes.tiff": "-interlace plane -compress zip",
        "tiles.tiff": "-define tiff:tile-geometry=16x16",
        "palette-4-bit.tiff": "-colors 16 -type palette",
        "premultiplied.tiff": "-alpha set -channel A -evaluate set 60% -define tiff:alpha=associated",
    }.items():
        command = ["convert", "png:-", *arguments.split(), f"{Path(name).suffix[1:]}:-"]
        yield name, subprocess.run(command, input=png, capture_output=True, check=True).stdout


def resizes() -> Iterator[dict[str, Any]]:
    seeded = random.Random(0)
    sizes = [(1, 1), (1, 2000), (2000, 1), (32, 32), (32, 57), (57, 32), (33, 34), (33, 35), (320, 240)]
    sizes += [(seeded.randint(1, 150), seeded.randint(1, 150)) for _ in range(12)]
    for index, (width, height) in enumerate(sizes):
        for short_side, crop in [(None, None), (32, (32, 32)), (20, (25, 16))]:
            for resample in sorted({3, index % 6}):
                image = noise(width, height)
                rows, columns = 32, 32
                if short_side:
                    shape = np.empty((3, height, width))
                    rows, columns = get_resize_output_image_size(
                        shape, short_side, default_to_square=False, input_data_format="channels_first"
                    )
                pixels = np.asarray(image.resize((columns, rows), resample))
                if crop:
                    pixels = center_crop(pixels, (crop[1], crop[0]), input_data_format="channels_last")
                case = {"image": image.size, "short_side": short_side, "crop": crop, "resample": resample}
                yield case | {"checksum": checksum(pixels.tobytes())}


def write_lines(path: Path, records: list[dict[str, Any]]) -> None:
    path.write_text("".join(json.dumps(record) + "\n" for record in records))


def main() -> None:
    folder = FIXTURES / "pillow"
    folder.mkdir(exist_ok=True)
    photo = Image.open(FIXTURES / "inputs/images/plain.png").convert("RGB").resize((27, 19))
    images = []
    for name, file in kinds(photo):
        (folder / name).write_bytes(file)
        shown = ImageOps.exif_transpose(Image.open(io.BytesIO(file))).convert("RGB")
        images.append({"name": name, "size": shown.size, "checksum": checksum(shown.tobytes())})
    write_lines(folder / "images.jsonl", images)
    write_lines(folder / "resizes.jsonl", list(resizes()))


if __name__ == "__main__":
    main()
