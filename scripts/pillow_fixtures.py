"""Writes tests/fixtures/pillow: small images of many kinds, and checksums of what Pillow makes of them.

    python scripts/pillow_fixtures.py

Needs ImageMagick's `convert` and `jpegtran` for the kinds that Pillow reads but does not write, and what
pillow_plugin_kinds.py needs.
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
import pillow_plugin_kinds
from PIL import Image, ImageOps
from pillow_plugin_kinds import XMP_6, Kinds, encode, turned, with_alpha
from transformers.image_transforms import center_crop, get_resize_output_image_size

FIXTURES = Path(__file__).resolve().parent.parent / "tests/fixtures"
# Decoded in floats, or rounded in a rare way, so not to Pillow's very bytes.
CLOSE = ["lossy.jxl", "alpha.jxl", "grey.jxl", "10-bit-alpha.avif", "premultiplied.avif"]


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


def shown(file: bytes) -> Image.Image:
    """Upright and on white."""
    image = ImageOps.exif_transpose(Image.open(io.BytesIO(file))).convert("RGBA")
    return Image.alpha_composite(Image.new("RGBA", image.size, "white"), image).convert("RGB")


def convert(png: bytes, name: str, arguments: str) -> bytes:
    command = ["convert", "png:-", *arguments.split(), f"{Path(name).suffix[1:]}:-"]
    return subprocess.run(command, input=png, capture_output=True, check=True).stdout


def with_chunk(png: bytes, chunk: bytes) -> bytes:
    """Puts a chunk, given as its name and body, after the pixels."""
    chunk = struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk))
    return png[:-12] + chunk + png[-12:]


def with_segments(jpeg: bytes, *bodies: bytes, marker: bytes = b"\xff\xe1") -> bytes:
    segments = [marker + struct.pack(">H", len(body) + 2) + body for body in bodies]
    return jpeg[:2] + b"".join(segments) + jpeg[2:]


def orientations(photo: Image.Image) -> Kinds:
    """Every place where Pillow finds one."""
    jpeg, png, exif = encode(photo, "JPEG"), encode(photo, "PNG"), turned(6).tobytes()
    for code in range(2, 10):
        yield f"exif-{code}.jpg", encode(photo, "JPEG", exif=turned(code))
    for kind in ["png", "webp", "tiff"]:
        yield f"exif-6.{kind}", encode(photo, kind, exif=turned(6))
    yield "two-exif-blocks.jpg", with_segments(jpeg, exif, turned(3).tobytes())
    yield "split-exif.jpg", with_segments(jpeg, exif[:18], exif[:6] + exif[18:])
    yield "doubled-exif-name.jpg", with_segments(jpeg, exif[:6] + exif)
    fraction = b"Exif\0\0MM" + struct.pack(">HIHHHIIIII", 42, 8, 1, 0x112, 5, 1, 26, 0, 12, 2)
    yield "exif-fraction.jpg", with_segments(jpeg, fraction)
    yield "exif-over-xmp.jpg", encode(photo, "JPEG", exif=turned(300), xmp=XMP_6)
    yield "xmp-6.jpg", encode(photo, "JPEG", xmp=XMP_6)
    yield "xmp-6.webp", encode(photo, "WEBP", xmp=b"tiff:Orientation, <tiff:Orientation>6<")
    yield "xmp-6.tiff", encode(photo, "TIFF", tiffinfo={700: XMP_6})
    yield "exif-after-pixels.png", with_chunk(png, b"eXIf" + turned(8).tobytes()[6:])
    yield "exif-as-text.png", with_chunk(png, b"tEXtexif\0" + exif)
    profile = zlib.compress(f"\nexif\n{len(exif):8}\n{exif[:9].hex()}\n{exif[9:].hex()}\n".encode())
    yield "exif-in-hexadecimal.png", with_chunk(png, b"zTXtRaw profile type exif\0\0" + profile)
    yield "xmp-6.png", with_chunk(png, b"iTXtXML:com.adobe.xmp\0\1\0en\0\0" + zlib.compress(XMP_6))


def damaged_jpegs(photo: Image.Image) -> Kinds:
    jpeg = encode(photo, "JPEG")
    yield "stray-bytes.jpg", jpeg.replace(b"\xff\xdb", b"stray\xff\xdb", 1)[:-2] + b"stray\xff\xd9"
    yield "no-end-marker.jpg", jpeg[:-2] + b"a trailer in the place of the end marker"
    yield "scan-ends-early.jpg", jpeg[:-40] + jpeg[-2:]
    yield "empty-segment.jpg", jpeg[:20] + b"\xff\xe1\0\0\xff\xfe\0\1" + jpeg[20:]
    yield "short-adobe-segment.jpg", with_segments(jpeg, b"Adob", marker=b"\xff\xee")
    yield "broken-metadata.jpg", with_segments(jpeg, b"http://ns.adobe.com/xmp/extension/\0short")


def transparent(photo: Image.Image) -> Kinds:
    alpha, palette = with_alpha(photo), photo.quantize(50)
    grey = Image.linear_gradient("L")
    yield "every-grey-at-every-alpha.png", encode(Image.merge("LA", [grey, grey.rotate(90)]), "PNG")
    for kind in ["png", "tiff"]:
        yield f"alpha.{kind}", encode(alpha, kind)
        yield f"grey-alpha.{kind}", encode(alpha.convert("LA"), kind)
    yield "palette-alpha.png", encode(palette, "PNG", transparency=bytes(range(0, 240, 6)))
    for name, image in [("rgb", photo), ("grey", photo.convert("L"))]:
        yield f"{name}-colour-key.png", encode(image, "PNG", transparency=image.getpixel((5, 5)))
    yield "transparent.gif", encode(palette, "GIF", transparency=3)
    yield "alpha.webp", encode(alpha, "WEBP")
    yield "alpha-lossless.webp", encode(alpha, "WEBP", lossless=True)
    webp = bytearray(encode(alpha, "WEBP", save_all=True, append_images=[alpha.rotate(90)]))
    webp[webp.index(b"ANMF") + 23] &= ~2
    yield "blended-first-frame.webp", bytes(webp)


def run_length_with_jumps(palette: Image.Image) -> bytes:
    bmp = encode(palette, "BMP")
    start = int.from_bytes(bmp[10:14], "little")
    # A run, a jump right and up, a run, an early end of the row, and a jump to the last pixels.
    runs = bytes([5, 7, 0, 2, 3, 2, 9, 20, 0, 0, 0, 2, palette.width - 4, palette.height - 4, 4, 30, 0, 1])
    return bmp[:30] + b"\1" + bmp[31:start] + runs


def kinds(photo: Image.Image) -> Kinds:
    yield from orientations(photo)
    yield from damaged_jpegs(photo)
    yield from transparent(photo)
    ramp = Image.linear_gradient("L").resize(photo.size)
    cmyk = Image.merge("CMYK", [*ImageOps.invert(photo).split(), ramp])
    palette = photo.quantize(50)

    yield "420-low-quality.jpg", encode(photo, "JPEG", subsampling=2, quality=5)
    yield "422.jpg", encode(photo, "JPEG", subsampling=1)
    yield "444-progressive.jpg", encode(photo, "JPEG", subsampling=0, progressive=True)
    yield "restarts.jpg", encode(photo, "JPEG", restart_marker_blocks=2)
    yield "rgb.jpg", encode(photo, "JPEG", keep_rgb=True)
    yield "cmyk.jpg", encode(cmyk, "JPEG")

    for kind in ["gif", "png", "webp", "tiff", "mpo"]:
        yield f"two-frames.{kind}", encode(photo, kind, save_all=True, append_images=[photo.rotate(90)])
    for kind in ["png", "bmp", "tiff"]:
        yield f"one-bit.{kind}", encode(photo.convert("1"), kind)
        yield f"palette.{kind}", encode(palette, kind)
    for name, options, canvas in [
        ("small-frame.gif", {}, (40, 30)),
        ("small-transparent-frame.gif", {"transparency": 3}, (40, 30)),
        ("large-frame.gif", {}, (20, 10)),
    ]:
        gif, size = encode(palette, "GIF", **options), struct.pack("<HH", *photo.size)
        moved = gif[10:].replace(b",\0\0\0\0" + size, b",\5\0\3\0" + size, 1)
        yield name, gif[:6] + struct.pack("<HH", *canvas) + moved
    yield "rgb.bmp", encode(photo, "BMP")
    yield "fourth-byte-unused.bmp", encode(with_alpha(photo), "BMP")
    yield "run-length-jumps.bmp", run_length_with_jumps(palette)
    yield "cmyk-lzw.tiff", encode(cmyk, "TIFF", compression="tiff_lzw")
    yield "jpeg.tiff", encode(photo, "TIFF", compression="jpeg")
    yield "big-palette.tiff", encode(palette, "TIFF", big_tiff=True)

    png = encode(photo, "PNG")
    for name, arguments in {
        "ycck.jpg": "-colorspace cmyk -sampling-factor 2x2",
        "interlaced-16-bit.png": "-blur 1x1 -define png:bit-depth=16 -interlace PNG -strip",
        "555.bmp": "-define bmp:subtype=RGB555",
        "565.bmp": "-define bmp:subtype=RGB565",
        "run-length.bmp": "-colors 50 -compress rle",
        "big-endian-16-bit.tiff": "-blur 1x1 -depth 16 -define tiff:endian=msb -orient right-top",
        "planes.tiff": "-interlace plane -compress zip",
        "tiles.tiff": "-define tiff:tile-geometry=16x16",
        "palette-4-bit.tiff": "-colors 16 -type palette",
        "unused-channel.tiff": "-alpha set -channel A -evaluate set 60% -define tiff:alpha=unspecified",
        "alpha.bmp": "-alpha set -channel A -evaluate set 60%",
        "alpha-16-bit.png": "-alpha set -channel A -evaluate set 60% -define png:bit-depth=16 -strip",
        "premultiplied.tiff": "-alpha set -channel A -evaluate set 60% -define tiff:alpha=associated",
    }.items():
        yield name, convert(png, name, arguments)


def refused(photo: Image.Image) -> Kinds:
    """Rare forms. The name of each is in its error."""
    png, jpeg = encode(photo, "PNG"), encode(photo, "JPEG")
    yield "arithmetic coding.jpg", subprocess.check_output(["jpegtran", "-arithmetic"], input=jpeg)
    yield "sampling factor of 3.jpg", convert(png, "3x1.jpg", "-sampling-factor 3x1")
    yield "12-bit.jpg", jpeg.replace(b"\xff\xc0\0\x11\x08", b"\xff\xc1\0\x11\x0c")
    yield "hierarchical.jpg", jpeg.replace(b"\xff\xc0", b"\xff\xc5")
    reverse = "-define tiff:fill-order=lsb"
    yield "fill order.tiff", convert(png, "raw.tiff", f"{reverse} -compress none")
    yield "reverse fill order.tiff", convert(png, "fax.tiff", f"{reverse} -monochrome -compress group4")
    yield "4.2.2.heic", encode(photo, "HEIF", chroma=422)
    yield "4.4.4.heic", encode(photo, "HEIF", chroma=444)
    yield "iovl.heic", encode(photo, "HEIF").replace(b"hvc1", b"iovl")
    yield "vvc1.heic", encode(photo, "HEIF").replace(b"hvc1", b"vvc1")
    yield (
        "colour matrix 14.avif",
        encode(photo, "AVIF").replace(b"nclx\0\1\0\x0d\0\6", b"nclx\0\1\0\x0d\0\x0e"),
    )


def large_and_plain() -> Kinds:
    """Few bytes, but enough pixels for the memory that they take to show."""
    grey = Image.linear_gradient("L").resize((1200, 900))
    colour = Image.merge("RGB", [grey, ImageOps.invert(grey), grey])
    yield "progressive.jpg", encode(colour, "JPEG", quality=10, progressive=True)
    yield "grey.gif", encode(grey.point(lambda level: level & 128), "GIF")
    yield "lossy.webp", encode(colour, "WEBP")
    yield "two-frames.webp", encode(colour, "WEBP", save_all=True, append_images=[grey])
    yield "turned.avif", encode(colour, "AVIF", exif=turned(6))
    yield "tiles.heic", encode(colour, "HEIF", tile_size=512)
    yield "lossless.jxl", encode(colour, "JXL", lossless=True)
    yield "alpha.tiff", encode(with_alpha(colour), "TIFF", compression="tiff_adobe_deflate", strip_size=2**30)
    for kind, suffix in [("PNG", "png"), ("HEIF", "heic"), ("AVIF", "avif"), ("JXL", "jxl")]:
        yield f"alpha.{suffix}", encode(with_alpha(colour), kind)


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
    for subfolder in ["close", "refused", "large"]:
        (folder / subfolder).mkdir(parents=True, exist_ok=True)
    large = Image.open(FIXTURES / "inputs/images/plain.png").convert("RGB")
    photo = large.resize((27, 19))
    images = []
    for name, file in [*kinds(photo), *pillow_plugin_kinds.kinds(photo, large)]:
        image = shown(file)
        if name in CLOSE:
            (folder / "close" / name).write_bytes(file)
            image.save(folder / "close" / f"{name}.png")
            continue
        (folder / name).write_bytes(file)
        images.append({"name": name, "size": image.size, "checksum": checksum(image.tobytes())})
    write_lines(folder / "images.jsonl", images)
    for subfolder, files in [("refused", refused(photo)), ("large", large_and_plain())]:
        for name, file in files:
            (folder / subfolder / name.replace(" ", "_")).write_bytes(file)
    write_lines(folder / "resizes.jsonl", list(resizes()))


if __name__ == "__main__":
    main()
