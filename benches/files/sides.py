"""The sides of the race. Each runs one model, and gives its images a second on a set of files."""

import functools
import json
import math
import os
import select
import shutil
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from .sets import FileSet

LOADERS = Path(__file__).resolve().parent.parent / "peers/loaders.py"
# About how much longer the long job is than the short one.
EXTRA_SECONDS = 2
# A peer that takes longer than these has hung.
COMPILE_SECONDS, TURN_SECONDS = 300, 60


@dataclass
class Figure:
    rate: float
    # What the rate was worked out from.
    detail: str


class Side(Protocol):
    def prepare(self, model: Path) -> None:
        """Does the slow work that need not be timed, so that other work may run beside it."""

    def measure(self, files: FileSet, cores: list[int]) -> Figure | None:
        """None if this side cannot read such files."""


@dataclass
class Job:
    # From the line that names the device to the one that counts the images. Opening a GPU takes a time
    # that varies too much to subtract.
    seconds: float
    whole_seconds: float
    peak_bytes: int


def run(command: list[str | Path], cores: list[int], images: int) -> Job:
    """Runs a program that must end by saying that it has done so many images."""
    pin = functools.partial(os.sched_setaffinity, 0, cores)
    started = time.perf_counter()
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, preexec_fn=pin) as process:
        lines = [(time.perf_counter(), line.strip()) for line in process.stderr or []]
        _, status, usage = os.wait4(process.pid, 0)
    whole_seconds = time.perf_counter() - started
    loaded = [at for at, line in lines if line.startswith("device:")]
    done = [at for at, line in lines if line.startswith(f"{images} done")]
    if status != 0 or not loaded or not done:
        raise RuntimeError(
            f"status {status}, where {images} images were due: {[line for _, line in lines[-3:]]}"
        )
    return Job(done[0] - loaded[0], whole_seconds, usage.ru_maxrss * 1024)


class Program:
    """`ferroclip embed --out`. Its rate is the difference between a long job and a short one."""

    def __init__(self, path: Path, device: str) -> None:
        self.path, self.device = path.resolve(), device
        self.least_seconds: float | None = None

    def prepare(self, model: Path) -> None:
        self.model = model

    def embed(self, inputs: list[Path], cores: list[int], images: int) -> Job:
        with tempfile.TemporaryDirectory() as folder:
            options: list[str | Path] = ["--out", f"{folder}/store", "--model", self.model]
            job = run([self.path, "embed", *inputs, *options, "--device", self.device], cores, images)
            rows = sum(len(np.load(part, "r")) for part in Path(folder).glob("store/img_emb/*.npy"))
        if rows != images:
            raise RuntimeError(f"the store has {rows} rows for {images} images")
        return job

    def measure(self, files: FileSet, cores: list[int]) -> Figure | None:
        if self.least_seconds is None:
            # The driver compiles the kernels for the first job, and keeps them.
            with tempfile.TemporaryDirectory() as folder:
                shutil.copy(files.pictures_in(0)[0], folder)
                self.least_seconds = min(self.embed([Path(folder)], cores, 1).seconds for _ in range(2))
        # A short job that was held up, by chance or by compiling kernels, would flatter the rate.
        shorts = [self.embed(files.parts[:1], cores, files.part_images) for _ in range(3)]
        short = min(shorts, key=lambda job: job.seconds)
        part_seconds = max(short.seconds - self.least_seconds, 1e-3)
        parts = files.parts[: 1 + math.ceil(EXTRA_SECONDS / part_seconds)]
        images = len(parts) * files.part_images
        long = min((self.embed(parts, cores, images) for _ in range(2)), key=lambda job: job.seconds)
        detail = "; ".join(
            f"{count:,} in {job.seconds:.2f} s of {job.whole_seconds:.2f}, {job.peak_bytes / 2**20:,.0f} MiB"
            for count, job in [(files.part_images, short), (images, long)]
        )
        if long.seconds <= short.seconds:
            raise RuntimeError(f"the long job was no longer: {detail}")
        return Figure((images - files.part_images) / (long.seconds - short.seconds), detail)


class Library(Program):
    """library.rs, which embeds through the public API and keeps the embeddings in memory."""

    def embed(self, inputs: list[Path], cores: list[int], images: int) -> Job:
        return run([self.path, self.device, self.model, *inputs], cores, images)

    def measure(self, files: FileSet, cores: list[int]) -> Figure | None:
        return None if files.in_tars else super().measure(files, cores)


class Peer:
    """A process of loaders.py, so that a crash or a hang costs no other side its figures."""

    def __init__(self, loader: str) -> None:
        # Several compile at once, and each would otherwise start a worker for every core.
        environment = {"TORCHINDUCTOR_COMPILE_THREADS": "4", **os.environ}
        pipe = subprocess.PIPE
        command: list[str | Path] = [sys.executable, LOADERS, loader]
        self.process = subprocess.Popen(command, stdin=pipe, stdout=pipe, bufsize=0, env=environment)

    def ask(self, request: dict[str, Any], seconds: float) -> Any:
        assert self.process.stdin and self.process.stdout
        if self.process.poll() is None:
            self.process.stdin.write(json.dumps(request).encode() + b"\n")
            if select.select([self.process.stdout], [], [], seconds)[0] and (
                line := self.process.stdout.readline()
            ):
                return json.loads(line)
            self.process.kill()
        raise RuntimeError(f"its process ended with status {self.process.wait()}")

    def prepare(self, model: Path) -> None:
        self.ask({"model": str(model)}, COMPILE_SECONDS)

    def measure(self, files: FileSet, cores: list[int]) -> Figure | None:
        """The best of the settings that the loader tries."""
        request = {"folder": str(files.parts[0]), "mean_bytes": files.mean_bytes, "cores": cores}
        trials: dict[str, float | None] = self.ask(request, TURN_SECONDS)
        if not trials:
            return None
        rates = [rate for rate in trials.values() if rate]
        if not rates:
            raise RuntimeError("every setting failed")
        shown = (f"{setting}: {f'{rate:,.0f}' if rate else 'failed'}" for setting, rate in trials.items())
        return Figure(max(rates), "; ".join(shown))
