"""How Python's objects become the engine's inputs."""

import os
import sys
from typing import Any, Protocol, TypeAlias

import numpy as np
from numpy.typing import NDArray

from ._native import Job

# An error quotes this many characters of a text.
QUOTED_CHARACTERS = 100
EXIF_ORIENTATION = 0x112


class SupportsArray(Protocol):
    """A numpy array, or a tensor that converts to one."""

    def __array__(self) -> NDArray[Any]: ...


class PillowImage(Protocol):
    """`PIL.Image.Image`, described so that Pillow need not be installed."""

    def getbands(self) -> tuple[str, ...]: ...


Image: TypeAlias = str | os.PathLike[str] | bytes | bytearray | memoryview | PillowImage | SupportsArray


def push_image(job: Job, image: object) -> str:
    """Returns what an error would call it."""
    if isinstance(image, (str, os.PathLike)):
        path = os.fsdecode(image)
        job.push_file(path)
        return path
    if isinstance(image, (bytes, bytearray, memoryview)):
        job.push_bytes(bytes(image))
    else:
        pixels = as_rgb(as_array(image))
        job.push_pixels(pixels.shape[1], pixels.shape[0], pixels.tobytes())
    return describe(image)


def push_text(job: Job, text: object) -> str:
    """Returns what an error would call it."""
    if not isinstance(text, str):
        raise TypeError("a text must be a str")
    job.push_text(text)
    return describe(text)


def describe(item: object) -> str:
    if isinstance(item, str):
        return repr(item[:QUOTED_CHARACTERS])
    # A Pillow image knows the file that it was opened from.
    return str(getattr(item, "filename", "") or type(item).__name__)


def refuse_lone(items: object, what: str) -> None:
    """One input may be iterable too, and would be taken for many: a text's letters, an image's rows."""
    dimensions = getattr(items, "ndim", 1)
    if isinstance(items, (str, bytes, bytearray, memoryview, os.PathLike)) or is_pillow(items):
        raise TypeError(f"expected an iterable of {what}, not one {type(items).__name__}: put it in a list")
    if dimensions not in (1, 4):
        raise TypeError(
            f"expected an iterable of {what}, not one array of {dimensions} axes: put it in a list"
        )


def is_pillow(image: object) -> bool:
    # Whoever has made one has imported Pillow.
    return "PIL.Image" in sys.modules and isinstance(image, sys.modules["PIL.Image"].Image)


def as_array(image: object) -> NDArray[Any]:
    if is_pillow(image):
        return shown(image)
    if not hasattr(image, "__array__"):
        raise TypeError("an image must be a path, a file's bytes, a Pillow image or an array of uint8")
    return np.asarray(image)


def shown(image: Any) -> NDArray[Any]:
    """A Pillow image as ferroclip would read its file: upright, in 8 bits, and with its transparency."""
    from PIL import ImageOps

    # Pillow turns a TIFF as it loads it, and only then drops its orientation.
    image.load()
    if image.getexif().get(EXIF_ORIENTATION, 1) != 1:
        image = ImageOps.exif_transpose(image)
    if image.mode.startswith("I;16"):
        # Pillow's own conversion would clip nearly all of it to white.
        return ((np.asarray(image).astype(np.uint32) + 128) // 257).astype(np.uint8)
    if image.mode in ("I", "F"):
        raise ValueError(f"the values of Pillow's mode {image.mode} have no fixed range: convert it to L")
    mode = "RGBA" if "transparency" in image.info or {"A", "a", "P"} & set(image.getbands()) else "RGB"
    return np.asarray(image if image.mode == mode else image.convert(mode))


def as_rgb(pixels: NDArray[Any]) -> NDArray[np.uint8]:
    if pixels.dtype != np.uint8:
        raise TypeError(f"an array must hold uint8, not {pixels.dtype}")
    match pixels.shape:
        case (_, _, 3):
            return pixels
        case (height, width) | (height, width, 1):
            return pixels.reshape(height, width, 1).repeat(3, axis=2)
        case (_, _, 4):
            # Onto white, rounded as host/input/image/alpha.rs rounds a file's transparency.
            darkness = (255 - pixels[..., :3]).astype(np.uint16) * pixels[..., 3:]
            return (255 - (darkness + 127) // 255).astype(np.uint8)
    raise ValueError(
        f"an array's shape must be [height, width] or [height, width, 1, 3 or 4], not {pixels.shape}"
    )
