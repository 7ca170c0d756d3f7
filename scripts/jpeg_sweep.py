"""Writes a seeded sweep of JPEGs, and the checksums of Pillow's pixels, for tests/kernels/jpeg.rs.

    python scripts/jpeg_sweep.py                      # the small sweep, in tests/fixtures/jpeg
    python scripts/jpeg_sweep.py FOLDER --large       # for FERROCLIP_JPEGS=FOLDER

JPEGs that you put in FOLDER/others get checksums too. Needs libjpeg-turbo's `cjpeg` and `jpegtran`,
since Pillow writes only three kinds of sampling.
"""

import argparse
import io
import json
import random
import subprocess
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image, ImageOps

FIXTURES = Path(__file__).resolve().parent.parent / "tests/fixtures"
# Each component's blocks in an MCU, across and down. ffmpeg writes the "tall" ones.
SAMPLINGS = {
    "grey": "1x1",
    "grey_2x2": "2x2",
    "444": "1x1,1x1,1x1",
    "422": "2x1,1x1,1x1",
    "440": "1x2,1x1,1x1",
    "420": "2x2,1x1,1x1",
    "444_tall": "1x2,1x2,1x2",
    "422_tall": "2x2,1x2,1x2",
    "444_wide": "2x1,2x1,2x1",
    "440_wide": "2x2,2x1,2x1",
}
PICTURES = ["photo", "noise", "saturated", "periodic", "flat"]


@dataclass
class Case:
    width: int
    height: int
    picture: str
    sampling: str
    # Below 25 the quantisers need 16 bits.
    quality: int
    restart_mcus: int = 0
    orientation: int = 1
    optimised: bool = False

    def name(self) -> str:
        coding = f"q{self.quality}-r{self.restart_mcus}-o{self.orientation}" + "-optimised" * self.optimised
        return f"{self.width}x{self.height}-{self.picture}-{self.sampling}-{coding}.jpg"


# Each has more data than one thread block takes. In a periodic one, a wrong guess may never fall into step.
LONG = [
    Case(640, 427, "photo", "420", 88, optimised=True),
    Case(233, 141, "noise", "444", 100, orientation=7),
    Case(401, 263, "photo", "422", 95, restart_mcus=5, orientation=6),
    Case(320, 209, "periodic", "420", 99),
    Case(203, 300, "noise", "grey", 97, restart_mcus=700),
]
HUGE = [
    Case(4032, 3024, "photo", "420", 88, orientation=6),
    Case(4032, 3024, "photo", "422", 60, restart_mcus=252, optimised=True),
    Case(3023, 4031, "photo", "440", 30, restart_mcus=1, orientation=5),
    Case(4032, 3024, "flat", "420", 92),
    Case(4032, 3024, "flat", "grey", 92, optimised=True),
    Case(4000, 3000, "flat", "444", 75, restart_mcus=65535, orientation=3),
    Case(4032, 3024, "periodic", "420", 10),
    Case(65500, 9, "photo", "420", 50, orientation=8),
    Case(9, 65500, "photo", "422_tall", 50),
]


def cases(count: int, longest_side: int) -> Iterator[Case]:
    seeded = random.Random(0)

    def side() -> int:
        at_an_edge = 8 * seeded.randint(1, 6) + seeded.randint(-1, 1)
        return seeded.choice([seeded.randint(1, 6), at_an_edge, seeded.randint(1, longest_side)])

    # Upsampling changes its rule between widths of 4 and 5.
    narrow = [(1, 1), (4, 19), (5, 3)]
    for index in range(count):
        turn, sampling = divmod(index, len(SAMPLINGS))
        width, height = narrow[turn] if turn < len(narrow) else (side(), side())
        yield Case(
            width,
            height,
            "noise" if turn < len(narrow) else PICTURES[(turn + sampling) % len(PICTURES)],
            list(SAMPLINGS)[sampling],
            quality=seeded.choice([1, 100, seeded.randint(1, 100), *seeded.sample(range(70, 100), 3)]),
            restart_mcus=seeded.choice([0, 0, 1, seeded.randint(2, 9)]),
            orientation=seeded.choice([1, *range(1, 9)]),
            optimised=seeded.random() < 0.5,
        )


def draw(case: Case, seeded: np.random.Generator) -> Image.Image:
    """Repeats a tile to the picture's size."""
    shape = (case.height, case.width, 3)
    if case.picture == "photo":
        photo = np.asarray(Image.open(FIXTURES / "inputs/images/rocket-640x427.jpg"))
        tile = np.roll(photo, seeded.integers(0, 400, 2), axis=(0, 1))
    elif case.picture == "saturated":
        tile = 255 * seeded.integers(0, 2, shape, np.uint8)
    else:
        period = {"flat": (1, 1, 3), "periodic": (8, 8, 3), "noise": shape}[case.picture]
        tile = seeded.integers(0, 256, period, np.uint8)
    rows, columns = np.arange(case.height) % tile.shape[0], np.arange(case.width) % tile.shape[1]
    return Image.fromarray(tile[rows][:, columns])


def encode(image: Image.Image, case: Case) -> bytes:
    pixels = io.BytesIO()
    image.convert("L" if case.sampling.startswith("grey") else "RGB").save(pixels, "PPM")
    command = ["cjpeg", "-quality", str(case.quality), "-sample", SAMPLINGS[case.sampling]]
    command += ["-restart", f"{case.restart_mcus}B", *["-optimize"] * case.optimised]
    file = subprocess.run(command, input=pixels.getvalue(), capture_output=True, check=True).stdout
    if case.orientation == 1:
        return file
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = case.orientation
    body = exif.tobytes()
    return file[:2] + b"\xff\xe1" + (len(body) + 2).to_bytes(2) + body + file[2:]


def progressive(file: bytes, index: int) -> bytes:
    """The same coefficients in several scans. Every third file has restart markers."""
    restarts = ["-restart", f"{1 + index % 7}B"] if index % 3 == 0 else []
    command = ["jpegtran", "-progressive", "-copy", "all", *restarts]
    return subprocess.run(command, input=file, capture_output=True, check=True).stdout


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path, nargs="?", default=FIXTURES / "jpeg")
    parser.add_argument("--large", action="store_true", help="2,000 files, and some of 12 megapixels")
    arguments = parser.parse_args()
    folder = arguments.folder
    folder.mkdir(parents=True, exist_ok=True)

    files = {}
    for index, case in enumerate(
        [*cases(2000, 400), *LONG, *HUGE] if arguments.large else [*cases(80, 70), *LONG]
    ):
        files[case.name()] = encode(draw(case, np.random.default_rng(index)), case)
    (folder / "progressive").mkdir(exist_ok=True)
    for index, (name, file) in enumerate(list(files.items())[::2]):
        if len(file) < (3e6 if arguments.large else 5000):
            files[f"progressive/{name}"] = progressive(file, index)
    for name, file in files.items():
        (folder / name).write_bytes(file)

    with open(folder / "answers.jsonl", "w") as answers:
        for name in [*files, *sorted(f"others/{path.name}" for path in folder.glob("others/*"))]:
            shown = ImageOps.exif_transpose(Image.open(folder / name)).convert("RGB")
            answer = {"name": name, "size": shown.size, "crc32": zlib.crc32(shown.tobytes())}
            print(json.dumps(answer), file=answers)


if __name__ == "__main__":
    main()
