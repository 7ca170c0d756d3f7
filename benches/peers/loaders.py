"""The peers of collection.py: a loader of JPEG files that feeds a compiled tower in a CUDA graph.

The first line in names the model. Each later one names files, and is answered by the images a second
at each setting tried. The embeddings stay on the GPU, and every picture is stretched to a square.
"""

import collections
import contextlib
import functools
import itertools
import json
import os
import sys
import time
import traceback
from collections.abc import Callable, Generator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as functional
from peer import BACKENDS, graphed, load
from torch.nn.attention import SDPBackend, sdpa_kernel

BATCH = 256
TRIAL_SECONDS = 0.6
# 256 photos of 12 megapixels are 9 GB of pixels, and a deep queue of those would not fit.
LARGE_FILE_BYTES, LARGE_FILE_BATCH = 500e3, 64

# Runs for ever, and yields each time that a batch has been embedded.
Batches = Generator[None, None, None]


class Tower:
    """`run` queues the embedding of `pixels`."""

    def __init__(self, model: str, cudnn: bool) -> None:
        network = load(model)
        self.side = network.config.vision_config.image_size
        self.pixels = torch.zeros(BATCH, 3, self.side, self.side, device="cuda", dtype=torch.float16)

        def forward(pixels: torch.Tensor) -> torch.Tensor:
            return functional.normalize(network.get_image_features(pixels).pooler_output, dim=-1)

        compiled = torch.compile(forward, dynamic=False)
        order = [*BACKENDS.values(), SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]
        with sdpa_kernel(order, set_priority=True) if cudnn else contextlib.nullcontext():
            self.run = graphed(lambda: compiled(self.pixels))


@dataclass
class Work:
    tower: Tower
    paths: list[str]
    in_tars: bool
    threads: int
    # How many files a loader that queues deeply decodes at once.
    step: int


def dali_pipeline(work: Work, reading: dict[str, Any], decoding: dict[str, Any], **options: int) -> Any:
    from nvidia.dali import Pipeline, fn, types

    with Pipeline(device_id=0, exec_dynamic=True, **options) as pipeline:
        if work.in_tars:
            files = fn.readers.webdataset(paths=work.paths, ext=["jpg", "txt", "json"], **reading)[0]
        else:
            files = fn.readers.file(files=work.paths, **reading)[0]
        images = fn.decoders.image(files, device="mixed", **decoding)
        images = fn.resize(images, size=[work.tower.side] * 2, interp_type=types.INTERP_CUBIC)
        middle = [127.5] * 3
        pipeline.set_outputs(fn.crop_mirror_normalize(images, dtype=types.FLOAT16, mean=middle, std=middle))
    pipeline.build()
    return pipeline


def dali(work: Work, engines: float) -> Batches:
    """The usual loop: DALI prefetches two batches, and the host waits for the tower after each."""
    # Left to itself, DALI would choose its threads' cores.
    decoding = {"hw_decoder_load": engines, "affine": work.threads == os.cpu_count()}
    pipeline = dali_pipeline(work, {}, decoding, batch_size=BATCH, num_threads=work.threads)
    while True:
        work.tower.pixels.copy_(torch.from_dlpack(pipeline.run()[0].as_tensor()))
        work.tower.run()
        torch.cuda.current_stream().synchronize()
        yield


def dali_overlapped(work: Work, engines: float, pipelines: int) -> Batches:
    """The tower always has its next batch queued. Several pipelines share out DALI's serial stages."""
    decoding = {"hw_decoder_load": engines, "affine": False}
    threads = max(1, work.threads // pipelines)
    options = {"batch_size": work.step, "num_threads": threads, "prefetch_queue_depth": 4}
    reading = {"prefetch_queue_depth": 2}
    turns = itertools.cycle([dali_pipeline(work, reading, decoding, **options) for _ in range(pipelines)])
    # Holding on to DALI's outputs keeps it from reusing them before they have been copied.
    in_flight: collections.deque[tuple[Any, list[Any]]] = collections.deque()
    while True:
        outputs = []
        for pixels in work.tower.pixels.split(work.step):
            outputs.append(torch.from_dlpack(next(turns).run()[0].as_tensor()))
            pixels.copy_(outputs[-1])
        work.tower.run()
        in_flight.append((torch.cuda.current_stream().record_event(), outputs))
        if len(in_flight) > 2:
            in_flight[0][0].synchronize()
            in_flight.popleft()
            yield


def nvjpeg(work: Work) -> Batches:
    """torchvision's decoder, which does without the card's JPEG engines. A thread reads one step ahead."""
    from torchvision.io import ImageReadMode, decode_jpeg, read_file

    paths = itertools.cycle(work.paths)

    def read() -> list[Any]:
        return [read_file(path) for path in itertools.islice(paths, work.step)]

    def resized(images: torch.Tensor) -> torch.Tensor:
        return functional.interpolate(images.half(), [work.tower.side] * 2, mode="bicubic", antialias=True)

    with ThreadPoolExecutor(1) as reader:
        ahead = reader.submit(read)
        while True:
            for pixels in work.tower.pixels.split(work.step):
                files, ahead = ahead.result(), reader.submit(read)
                images = decode_jpeg(files, ImageReadMode.RGB, device="cuda")
                alike = len({image.shape for image in images}) == 1
                groups = [torch.stack(images)] if alike else [image[None] for image in images]
                pixels.copy_(torch.cat([resized(group) for group in groups]) / 127.5 - 1)
            work.tower.run()
            yield


# `engines` is the share of the files that go to the card's JPEG engines.
SETTINGS: dict[str, dict[str, Callable[[Work], Batches]]] = {
    "dali": {f"engines {engines}": functools.partial(dali, engines=engines) for engines in (0.65, 0.9)},
    "dali-overlapped": {
        f"engines {engines} x{pipelines}": functools.partial(
            dali_overlapped, engines=engines, pipelines=pipelines
        )
        for engines, pipelines in [(0.75, 1), (0.95, 1), (0.85, 2)]
    },
    "nvjpeg": {"nvJPEG": nvjpeg},
}


def rate(batches: Batches, work: Work) -> float | None:
    """Images a second once the queues have settled, or None after saying what failed."""
    try:
        for _ in range(3 if work.step < BATCH else 10):
            next(batches)
        start, count = time.perf_counter(), 0
        # By twos, since two pipelines may deliver together.
        while count < 4 or time.perf_counter() - start < TRIAL_SECONDS:
            next(batches)
            next(batches)
            count += 2
        seconds = time.perf_counter() - start
        torch.cuda.synchronize()
        return count * BATCH / seconds
    except Exception:
        traceback.print_exc()
        return None
    finally:
        batches.close()


def measure(loader: str, tower: Tower, folder: str, mean_bytes: float, cores: list[int]) -> dict[str, Any]:
    paths = sorted(map(str, Path(folder).iterdir()))
    step = LARGE_FILE_BATCH if mean_bytes > LARGE_FILE_BYTES else BATCH
    work = Work(tower, paths, paths[0].endswith(".tar"), len(cores), step)
    if work.in_tars and loader == "nvjpeg":
        return {}
    for thread in os.listdir("/proc/self/task"):
        with contextlib.suppress(ProcessLookupError):
            os.sched_setaffinity(int(thread), cores)
    rates = {setting: rate(batches(work), work) for setting, batches in SETTINGS[loader].items()}

    # The other sides need the GPU's memory.
    torch.cuda.empty_cache()
    if loader != "nvjpeg":
        from nvidia.dali import backend

        backend.ReleaseUnusedMemory()
    return rates


def main() -> None:
    loader = sys.argv[1]
    # Whatever the libraries print goes to stderr, and not among the answers.
    answers = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)
    torch.set_grad_enabled(False)
    overlapped = loader == "dali-overlapped"
    tower = Tower(json.loads(sys.stdin.readline())["model"], cudnn=overlapped)
    if overlapped:
        torch.cuda.set_stream(torch.cuda.Stream())
    print(json.dumps("ready"), file=answers)
    for line in sys.stdin:
        print(json.dumps(measure(loader, tower, **json.loads(line))), file=answers)


if __name__ == "__main__":
    main()
