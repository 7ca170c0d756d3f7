"""The sets of JPEG files. Each is a few distinct pictures, hard-linked into equal parts.

A job reads as many parts as it needs, all from the page cache.
"""

import functools
import itertools
import multiprocessing
import os
import shutil
from collections.abc import Callable
from concurrent.futures import Executor, ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image

from .webdataset import write_tar

PARTS = 20
PART_IMAGES = 4096
# A part of large files has fewer, but no fewer than this.
PART_BYTES, LEAST_PART_IMAGES = 600e6, 256
TILE_WIDTH, TILE_HEIGHT = 320, 240

Size = tuple[int, int]


@functools.cache
def sample(name: str) -> Image.Image:
    """One of the photos that come with scikit-image."""
    import skimage.data

    pixels = getattr(skimage.data, name)()
    return Image.fromarray(pixels[0] if name == "stereo_motorcycle" else pixels).convert("RGB")


def smooth(index: int, size: Size, random: np.random.Generator) -> Image.Image:
    """Most of a photo, stretched to the size, with a camera's noise."""
    photo = sample(["coffee", "astronaut", "chelsea", "rocket"][index % 4])
    left, top, right, bottom = random.uniform(0, 0.2, 4)
    box = (left * photo.width, top * photo.height, (1 - right) * photo.width, (1 - bottom) * photo.height)
    pixels = np.asarray(photo.resize(size, Image.Resampling.LANCZOS, box))
    noisy = pixels + 4 * random.standard_normal(pixels.shape, np.float32)
    return Image.fromarray(noisy.clip(0, 255).astype(np.uint8))


def mosaic(index: int, size: Size, random: np.random.Generator) -> Image.Image:
    """Crops of detailed photos at their own resolution."""
    names = ["astronaut", "chelsea", "coffee", "grass", "gravel", "immunohistochemistry", "stereo_motorcycle"]
    image = Image.new("RGB", size)
    for corner in itertools.product(range(0, size[0], TILE_WIDTH), range(0, size[1], TILE_HEIGHT)):
        photo = sample(names[random.integers(len(names))])
        left, top = random.integers([photo.width - TILE_WIDTH, photo.height - TILE_HEIGHT])
        image.paste(photo.crop((left, top, left + TILE_WIDTH, top + TILE_HEIGHT)), corner)
    return image


@dataclass(frozen=True)
class Recipe:
    # None draws each picture's size from those that are common on the web.
    size: Size | None
    quality: int
    distinct: int = 2048
    picture: Callable[[int, Size, np.random.Generator], Image.Image] = smooth
    quarter_progressive: bool = False
    in_tars: bool = False

    def draw(self, folder: Path, index: int) -> None:
        random = np.random.default_rng(index)
        size = self.size or (int(random.integers(300, 800)), int(random.integers(250, 600)))
        progressive = self.quarter_progressive and index % 16 < 4
        picture = self.picture(index, size, random)
        picture.save(folder / f"{index:06}.jpg", quality=self.quality, progressive=progressive)


RECIPES = {
    "256x256": Recipe((256, 256), 95),
    "256x256-tars": Recipe((256, 256), 95, in_tars=True),
    "web": Recipe(None, 85),
    "web-mixed": Recipe(None, 85, quarter_progressive=True),
    "640x480": Recipe((640, 480), 90),
    "640x480-detailed": Recipe((640, 480), 90, picture=mosaic),
    "12mp": Recipe((4032, 3024), 92, distinct=48),
}


class FileSet:
    """A set whose distinct pictures exist."""

    def __init__(self, folder: Path, in_tars: bool = False) -> None:
        self.folder, self.in_tars = folder, in_tars
        pictures = sorted((folder / "distinct").iterdir())
        self.mean_bytes = sum(picture.stat().st_size for picture in pictures) / len(pictures)
        self.part_images = min(PART_IMAGES, max(LEAST_PART_IMAGES, int(PART_BYTES / self.mean_bytes)))
        self.parts = [folder / "parts" / f"{part:02}" for part in range(PARTS)]

    def fill_part(self, part: int) -> None:
        """Fills a part with links. A set in tars needs its `shard` first."""
        self.parts[part].mkdir(parents=True)
        for index, file in enumerate([self.shard] if self.in_tars else self.pictures_in(part)):
            (self.parts[part] / f"{index:06}{file.suffix}").hardlink_to(file)

    def pictures_in(self, part: int) -> list[Path]:
        pictures, first = sorted((self.folder / "distinct").iterdir()), part * self.part_images
        return [pictures[index % len(pictures)] for index in range(first, first + self.part_images)]

    @property
    def shard(self) -> Path:
        return self.folder / "shard.tar"


def start_afresh(folder: Path) -> Path:
    shutil.rmtree(folder, ignore_errors=True)
    (folder / "distinct").mkdir(parents=True)
    return folder / "distinct"


def fill(files: FileSet, pool: Executor) -> None:
    if files.in_tars:
        write_tar(files.shard, files.pictures_in(0))
    list(pool.map(files.fill_part, range(PARTS)))
    (files.folder / "whole").touch()


def make(root: Path, names: list[str], own_photos: Path | None) -> dict[str, FileSet]:
    """The named sets, of which those that `root` lacks are made. `own_photos` becomes the set "own"."""
    missing = [name for name in names if not (root / name / "whole").exists()]
    # The caller has threads, which a forked process would not survive.
    with ProcessPoolExecutor(mp_context=multiprocessing.get_context("spawn")) as pool:
        drawings = {}
        for name in missing:
            draw = functools.partial(RECIPES[name].draw, start_afresh(root / name))
            count = RECIPES[name].distinct
            drawings[name] = pool.map(draw, range(count), chunksize=1 + count // 64)
        for name, drawing in drawings.items():
            list(drawing)
            fill(FileSet(root / name, RECIPES[name].in_tars), pool)
        sets = {name: FileSet(root / name, RECIPES[name].in_tars) for name in names}

        if own_photos:
            jpegs = [
                path for path in sorted(own_photos.rglob("*")) if path.suffix.lower() in (".jpg", ".jpeg")
            ]
            if len(jpegs) < 2:
                raise SystemExit(f"{own_photos} has fewer than two JPEGs")
            distinct = start_afresh(root / "own")
            for index, jpeg in enumerate(jpegs[:PART_IMAGES]):
                shutil.copyfile(jpeg, distinct / f"{index:06}.jpg")
            sets["own"] = FileSet(root / "own")
            fill(sets["own"], pool)
    # Otherwise the disk would still be writing them during the race.
    os.sync()
    return sets
