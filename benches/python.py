"""Times the Python package on a list of paths, beside `embed --out` on the same files.

    python benches/python.py MODEL FOLDER

Start-up is left out on both sides: a rate is the difference between a long job and a short one. The
jobs read FOLDER's JPEGs through as many links as they need. The sides take turns, and each keeps its median.
"""

import argparse
import itertools
import os
import statistics
import sys
import tempfile
import time
from pathlib import Path

import ferroclip
import numpy as np
from files.sides import run


def link(photos: list[Path], folder: Path, count: int) -> list[str]:
    folder.mkdir()
    paths = [folder / f"{number:07}.jpg" for number in range(count)]
    for path, photo in zip(paths, itertools.cycle(photos)):
        path.symlink_to(photo)
    return [str(path) for path in paths]


def time_package(model: ferroclip.Model, paths: list[str]) -> float:
    start = time.perf_counter()
    embeddings = model.embed_images(paths)
    seconds = time.perf_counter() - start
    assert len(embeddings) == len(paths) and np.isfinite(embeddings).all()
    return seconds


def time_program(command: list[str], paths: list[str]) -> float:
    with tempfile.TemporaryDirectory() as out:
        whole: list[str | Path] = [*command, Path(paths[0]).parent, "--out", f"{out}/store"]
        return run(whole, sorted(os.sched_getaffinity(0)), len(paths)).seconds


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("model")
    parser.add_argument("folder", type=Path)
    parser.add_argument("--images", type=int, default=60_000, help="in the long job (default: %(default)s)")
    parser.add_argument("--turns", type=int, default=3, help="default: %(default)s")
    parser.add_argument("--device", default="cuda", help="default: %(default)s")
    parser.add_argument("--program", help="a ferroclip binary (default: the package's own command)")
    arguments = parser.parse_args()

    photos = sorted(arguments.folder.resolve().rglob("*.jpg"))[: arguments.images]
    if not photos:
        raise SystemExit(f"{arguments.folder} has no .jpg files")
    model = ferroclip.Model(arguments.model, device=arguments.device)
    program = [arguments.program] if arguments.program else [sys.executable, "-m", "ferroclip"]
    command = [*program, "embed", "--model", arguments.model, "--device", arguments.device]

    package, embed_out = [], []
    with tempfile.TemporaryDirectory() as links:
        short = link(photos, Path(links, "short"), max(1, arguments.images // 10))
        long = link(photos, Path(links, "long"), arguments.images)
        # This fills the page cache, and has the driver compile the kernels.
        time_package(model, long)
        extra = len(long) - len(short)
        for _ in range(arguments.turns):
            package.append(extra / (time_package(model, long) - time_package(model, short)))
            embed_out.append(extra / (time_program(command, long) - time_program(command, short)))

    print(model)
    for side, rates in [("Python, a list of paths", package), ("embed --out", embed_out)]:
        spread = f"{min(rates):,.0f} to {max(rates):,.0f}"
        print(f"{side:24}{statistics.median(rates):8,.0f} images a second ({spread})")
    print(f"{'Ratio':24}{statistics.median(package) / statistics.median(embed_out):8.2f}")


if __name__ == "__main__":
    main()
