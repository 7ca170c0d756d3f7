"""HEIC, AVIF and JPEG XL files of many kinds, for pillow_fixtures.py.

Needs pillow-heif and pillow-jxl-plugin, and `avifenc` and `cjxl` for what they do not write.
"""

import io
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pillow_heif
import pillow_jxl  # noqa: F401 (importing it registers it)
from PIL import Image, ImageCms

pillow_heif.register_heif_opener()

Kinds = Iterator[tuple[str, bytes]]
ORIENTATION = 0x112
XMP_6 = b'<rdf:Description tiff:Orientation="6"/>'


def encode(image: Image.Image, kind: str, **options: Any) -> bytes:
    file = io.BytesIO()
    image.save(file, kind, **options)
    return file.getvalue()


def turned(code: int) -> Image.Exif:
    exif = Image.Exif()
    exif[ORIENTATION] = code
    return exif


def with_alpha(photo: Image.Image) -> Image.Image:
    return Image.merge("RGBA", [*photo.split(), Image.linear_gradient("L").resize(photo.size)])


def run(command: str, source: bytes, suffixes: tuple[str, str]) -> bytes:
    """The file that an encoder makes of `source`."""
    with tempfile.TemporaryDirectory() as folder:
        before, after = (Path(folder, "image" + suffix) for suffix in suffixes)
        before.write_bytes(source)
        subprocess.run([*command.split(), before, after], capture_output=True, check=True)
        return after.read_bytes()


def heic(photo: Image.Image, large: Image.Image) -> Kinds:
    def save(image: Image.Image, **options: Any) -> bytes:
        return encode(image, "HEIF", **{"quality": 40} | options)

    def deep(image: Image.Image, **options: Any) -> bytes:
        file, samples = io.BytesIO(), np.asarray(image).astype(np.uint16) * 257
        pillow_heif.encode(f"{image.mode};16", image.size, samples.tobytes(), file, quality=40, **options)
        return file.getvalue()

    def no_nclx(file: bytes) -> bytes:
        """Only the codec's own parameters then name the matrix and range, as in an iPhone's photos."""
        assert b"colrnclx" in file
        return file.replace(b"colrnclx", b"freenclx")

    limited_709 = {"matrix_coefficients": 1, "full_range_flag": 0}
    yield "420.heic", save(photo)
    yield "lossless.heic", save(photo, quality=-1)
    yield "grey.heic", save(photo.convert("L"))
    yield "grey-limited.heic", save(photo.convert("L"), full_range_flag=0)
    yield "limited-709.heic", save(photo, **limited_709)
    yield "no-nclx.heic", no_nclx(save(photo))
    yield "no-nclx-limited-709.heic", no_nclx(save(photo, **limited_709))
    yield "scaling-lists.heic", no_nclx(save(photo, enc_params={"x265:scaling-list": "default"}))
    yield "10-bit.heic", deep(photo, matrix_coefficients=9)
    yield "10-bit-limited.heic", deep(photo, matrix_coefficients=9, full_range_flag=0)
    yield "10-bit-alpha.heic", deep(with_alpha(photo))
    yield "alpha.heic", save(with_alpha(photo))
    premultiplied, file = with_alpha(photo).convert("RGBa"), io.BytesIO()
    pillow_heif.encode("RGBa", photo.size, premultiplied.tobytes(), file, quality=40)
    yield "premultiplied.heic", file.getvalue()
    yield "two-frames.heic", save(photo, save_all=True, append_images=[photo.rotate(90)], primary_index=1)
    for code in range(2, 9):
        yield f"turned-{code}.heic", save(photo.resize((26, 18)), exif=turned(code).tobytes())
    for code in [3, 6, 8]:
        yield f"turned-{code}-odd.heic", save(photo.resize((26, 19)), exif=turned(code).tobytes())
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    # The profile's header has the time at which it was made.
    profile = profile[:24] + bytes(12) + profile[36:]
    phone = {"icc_profile": profile, "save_nclx_profile": False, "exif": turned(6).tobytes()}
    yield "tiles-turned.heic", save(large.resize((150, 100)), tile_size=64, **phone)
    yield "tiles-10-bit.heic", deep(large.resize((131, 71)), tile_size=64)


def avif(photo: Image.Image, large: Image.Image) -> Kinds:
    def avifenc(image: Image.Image, arguments: str) -> bytes:
        return run(f"avifenc --min 25 --max 35 {arguments}", encode(image, "PNG"), (".png", ".avif"))

    for sampling in ["4:2:0", "4:2:2", "4:4:4", "4:0:0"]:
        yield f"{sampling.replace(':', '')}.avif", encode(photo, "AVIF", subsampling=sampling)
    yield "limited.avif", encode(photo, "AVIF", range="limited")
    yield "alpha.avif", encode(with_alpha(photo), "AVIF")
    yield "premultiplied.avif", encode(with_alpha(photo), "AVIF", alpha_premultiplied=True)
    yield "two-frames.avif", encode(photo, "AVIF", save_all=True, append_images=[photo.rotate(90)])
    yield "xmp-6.avif", encode(photo, "AVIF", xmp=XMP_6)
    for code in range(2, 9):
        yield f"turned-{code}.avif", encode(photo, "AVIF", exif=turned(code))
    yield "limited-709.avif", avifenc(photo, "-y 420 -r limited --cicp 1/13/1")
    yield "no-nclx.avif", avifenc(photo, "-y 420 -r limited --cicp 1/13/1").replace(b"colrnclx", b"freenclx")
    yield "grey-limited.avif", avifenc(photo, "-y 400 -r limited")
    yield "rgb.avif", avifenc(photo, "-y 444 --cicp 1/13/0")
    yield "ycgco.avif", avifenc(photo, "-y 444 --cicp 1/13/8")
    yield "10-bit.avif", avifenc(photo, "-d 10 -y 420 -r limited --cicp 9/16/9")
    yield "10-bit-alpha.avif", avifenc(with_alpha(photo), "-d 10 -y 420")
    yield "12-bit.avif", avifenc(photo, "-d 12 -y 444")
    yield "film-grain.avif", avifenc(photo, "-y 420 -a film-grain-test=1")
    yield "tiles-alpha.avif", avifenc(with_alpha(large.resize((192, 128))), "-y 420 --grid 3x2 --irot 1")


def jxl(photo: Image.Image) -> Kinds:
    def cjxl(source: bytes, suffix: str, arguments: str = "") -> bytes:
        return run(f"cjxl {arguments}", source, (suffix, ".jxl"))

    yield "lossy.jxl", encode(photo, "JXL", quality=80)
    yield "lossless.jxl", encode(photo, "JXL", lossless=True)
    yield "alpha.jxl", encode(with_alpha(photo), "JXL", quality=80)
    yield "grey.jxl", encode(photo.convert("L"), "JXL", quality=80)
    yield "grey-alpha.jxl", encode(with_alpha(photo).convert("LA"), "JXL", lossless=True)
    yield "exif-6.jxl", encode(photo, "JXL", lossless=True, exif=turned(6).tobytes())
    yield "packed-jpeg.jxl", cjxl(encode(photo, "JPEG", exif=turned(6)), ".jpg")
    for name, jpeg in [
        ("comment", encode(photo, "JPEG", comment="by a scanner", subsampling=0)),
        ("progressive", encode(photo, "JPEG", progressive=True)),
        ("grey", encode(photo.convert("L"), "JPEG", progressive=True, quality=100)),
    ]:
        yield f"packed-{name}.jxl", cjxl(jpeg, ".jpg")
    # The orientation moves to the header, and the metadata is dropped.
    yield "turned-6.jxl", cjxl(encode(photo, "JPEG", exif=turned(6)), ".jpg", "-j 0 -d 0 --container=0")
    samples = (np.asarray(photo).astype(np.uint16) * 4 + 1).astype(">u2")
    yield "10-bit.jxl", cjxl(b"P6 %d %d 1023\n" % photo.size + samples.tobytes(), ".ppm", "-d 0")


def kinds(photo: Image.Image, large: Image.Image) -> Kinds:
    yield from heic(photo, large)
    yield from avif(photo, large)
    yield from jxl(photo)
