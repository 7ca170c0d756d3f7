"""Times `ferroclip embed --out` against a PyTorch DataLoader, from JPEG files on disk to embeddings on disk.

    python benches/collection.py target/release/ferroclip MODEL_FOLDER

For each image size it runs ferroclip on N and on 10 N files, and measures the two ceilings: the model
alone and decoding alone. The files are hard links to 1,024 distinct JPEGs, all in the page cache.
"""

import argparse
import json
import multiprocessing
import os
import subprocess
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

PHOTOS = Path(__file__).resolve().parent.parent / "tests/fixtures/inputs/images"
SIZES = [(640, 480), (256, 256)]
DISTINCT = 1024
BATCH = 256


@dataclass
class Job:
    """One whole process."""

    seconds: float
    peak_bytes: int
    output: str


def make_files(folder: Path, size: tuple[int, int], count: int) -> None:
    """Fills ten folders with `count` files each: crops of photos, with a camera's noise."""
    names = ["rocket-640x427.jpg", "cat-progressive.jpg", "plain.png"]
    photos = [Image.open(PHOTOS / name).convert("RGB") for name in names]
    noise = np.random.default_rng(0).normal(0, 6, (size[1] + DISTINCT, size[0], 3)).astype(np.int16)
    paths = [folder / str(part) / f"{index:06}.jpg" for part in range(10) for index in range(count)]

    def draw(index: int) -> None:
        photo = photos[index % len(photos)]
        left, top, right, bottom = np.random.default_rng(index).uniform(0, 0.25, 4)
        box = (left * photo.width, top * photo.height, (1 - right) * photo.width, (1 - bottom) * photo.height)
        pixels = (
            np.asarray(photo.resize(size, Image.Resampling.BILINEAR, box)) + noise[index : index + size[1]]
        )
        Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(paths[index], quality=90)

    for part in range(10):
        (folder / str(part)).mkdir(parents=True)
    with ThreadPoolExecutor() as pool:
        list(pool.map(draw, range(min(DISTINCT, len(paths)))))
    for index in range(DISTINCT, len(paths)):
        paths[index].hardlink_to(paths[index % DISTINCT])


def run(*command: str | Path) -> Job:
    with tempfile.TemporaryFile("w+") as output, tempfile.TemporaryFile("w+") as errors:
        start = time.perf_counter()
        process = subprocess.Popen(command, stdout=output, stderr=errors)
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - start
        output.seek(0)
        errors.seek(0)
        if status != 0:
            raise SystemExit(f"{' '.join(map(str, command))} failed:\n{errors.read()}")
        return Job(seconds, usage.ru_maxrss * 1024, output.read())


def embeddings_in(store: Path) -> np.ndarray:
    parts = sorted(store.glob("img_emb/*.npy"), key=lambda part: int(part.stem.rpartition("_")[2]))
    return np.concatenate([np.load(part) for part in parts])


def least_cosine(ours: np.ndarray, theirs: np.ndarray) -> float:
    """Over the rows of `ours`. Rounding to f16 has left them not quite of unit length."""
    a, b = ours.astype(np.float32), theirs[: len(ours)].astype(np.float32)
    return float(((a * b).sum(axis=1) / np.linalg.norm(a, axis=1) / np.linalg.norm(b, axis=1)).min())


def pytorch(model_folder: Path, jobs: list[tuple[list[Path], Path]], workers: int) -> list[float]:
    """The seconds for each job, from the start of its workers. Loading the model is left out."""
    import torch
    import transformers

    device, dtype = ("cuda", torch.float16) if torch.cuda.is_available() else ("cpu", torch.float32)
    model = transformers.AutoModel.from_pretrained(model_folder, dtype=dtype).to(device).eval()
    clip = model.config.model_type == "clip"
    kind = transformers.CLIPImageProcessorPil if clip else transformers.SiglipImageProcessorPil
    processor = kind.from_pretrained(model_folder)

    def load(paths: list[Path]) -> Any:
        images = [Image.open(path).convert("RGB") for path in paths]
        return processor(images, return_tensors="pt").pixel_values.to(dtype)

    @torch.inference_mode()
    def embed(pixels: Any) -> Any:
        features = model.get_image_features(pixel_values=pixels.to(device, non_blocking=True)).pooler_output
        return torch.nn.functional.normalize(features.float(), dim=1).half()

    embed(load(jobs[0][0][:BATCH])).cpu()
    seconds = []
    for files, out in jobs:
        start = time.perf_counter()
        dataset: Any = files
        loader = torch.utils.data.DataLoader(
            dataset,
            BATCH,
            num_workers=workers,
            collate_fn=load,
            pin_memory=device == "cuda",
            multiprocessing_context="fork",
        )
        np.save(out, torch.cat([embed(pixels) for pixels in loader]).cpu().numpy())
        seconds.append(time.perf_counter() - start)
    return seconds


def measure(ferroclip: list[str | Path], folder: Path, count: int, model_rate: float) -> tuple[float, float]:
    """Prints ferroclip's figures for one size. Returns its rates with start-up and without."""
    files = folder / "files"
    decoding = json.loads(run(*ferroclip, "decode", files / "0", files / "1").output)
    decode_rate = decoding["images"] / decoding["seconds"]
    small = run(*ferroclip, "embed", files / "0", "--out", folder / "small")
    large = run(*ferroclip, "embed", files, "--out", folder / "large")
    if len(embeddings_in(folder / "large")) != 10 * count:
        raise SystemExit("ferroclip did not write a row for each file")

    whole, running = 10 * count / large.seconds, 9 * count / (large.seconds - small.seconds)
    ceiling = min(model_rate, decode_rate)
    print(f"  {'model alone':30}{model_rate:8,.0f} images/s")
    print(f"  {'decoding alone':30}{decode_rate:8,.0f} images/s")
    for name, rate in [("ferroclip, start-up included", whole), ("ferroclip, start-up left out", running)]:
        print(f"  {name:30}{rate:8,.0f} images/s, {rate / ceiling:.0%} of the lower ceiling")
    for name, job in [(f"N = {count:,}", small), ("10 N", large)]:
        print(f"  {name:30}{job.seconds:8.2f} s, peak memory {job.peak_bytes / 2**20:,.0f} MiB")
    time_ratio, memory_ratio = large.seconds / small.seconds, large.peak_bytes / small.peak_bytes
    print(f"  {'10 N over N':30}{time_ratio:8.2f}x the time, {memory_ratio:.2f}x the memory")
    return whole, running


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("binary", type=Path)
    parser.add_argument("model", type=Path, help="a folder that both ferroclip and transformers can load")
    parser.add_argument("--images", type=int, default=6144, help="N (default %(default)s)")
    parser.add_argument("--workers", type=int, default=16, help="the DataLoader's (default %(default)s)")
    parser.add_argument("--no-pytorch", action="store_true", help="measure ferroclip alone")
    args = parser.parse_args()
    ferroclip: list[str | Path] = [args.binary.resolve(), "--model", args.model]

    print(run(*ferroclip, "info").output)
    print("With start-up, a rate is that of the whole 10 N process. Without, it is 9 N over the extra time.")
    # The first line of `bench` starts with the images a second at the full batch.
    model_rate = float(run(*ferroclip, "bench").output.split()[0])
    with tempfile.TemporaryDirectory() as scratch:
        folders = [Path(scratch) / f"{width}x{height}" for width, height in SIZES]
        # A child's peak memory starts from its parent's, so large work is kept out of this process.
        with ProcessPoolExecutor(mp_context=multiprocessing.get_context("spawn")) as pool:
            list(pool.map(make_files, [folder / "files" for folder in folders], SIZES, [args.images] * 2))
        # The driver compiles each kernel once, and keeps it.
        run(*ferroclip, "embed", folders[1] / "files/0", "--out", Path(scratch) / "warm-up")

        rates = []
        for folder in folders:
            kibibytes = np.mean([file.stat().st_size for file in (folder / "files/0").glob("000*")]) / 1024
            print(f"\n{folder.name}, quality 90, {kibibytes:.0f} KiB a file", flush=True)
            rates.append(measure(ferroclip, folder, args.images, model_rate))
        if args.no_pytorch:
            return

        # Twice N gives each worker three whole batches.
        jobs = [(sorted(folder.glob("files/[01]/*")), folder / "pytorch.npy") for folder in folders]
        times = pytorch(args.model, jobs, args.workers)
        print(f"\nPyTorch on 2 N images, with its {args.workers} workers' start-up but not the model's")
        for folder, (files, out), seconds, (whole, running) in zip(folders, jobs, times, rates, strict=True):
            rate, cosine = len(files) / seconds, least_cosine(embeddings_in(folder / "small"), np.load(out))
            print(
                f"  {folder.name}  {rate:8,.0f} images/s; ferroclip is {whole / rate:.1f}x with start-up"
                f" and {running / rate:.1f}x without; least cosine between the two {cosine:.5f}"
            )


if __name__ == "__main__":
    main()
